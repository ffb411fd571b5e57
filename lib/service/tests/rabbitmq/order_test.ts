// SPDX-License-Identifier: MIT

// Which receivers wait for their last connection, after a break that RabbitMQ
// has not noticed.

import { once } from "node:events";
import { connect, createServer } from "node:net";
import { assertEquals } from "@std/assert";
import { memoryLog, text } from "../../../../compose/harness/fakes.ts";
import {
  newPlace,
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";
import { DontAckAction } from "../../public.ts";
import { inOrder } from "../../recipes/in-order.ts";
import { leakyProxy, waitsOf } from "./tools.ts";

function test(name, body) {
  testOn(["rabbitmq"], name, async (place) => {
    const proxy = leakyProxy(place);
    await proxy.open();
    await body(place, proxy, await place.connect({ url: proxy.url.href }));
  });
}

/** All messages have one key, and a wrapper hides the recipe. */
function wrappedInOrder(place, handler) {
  const options = { path: ":memory:", key: () => "k", parse: text };
  const ordered = inOrder(handler, { ...options, log: memoryLog() });
  place.stack.defer(ordered.close);
  return (message) => ordered({ ...message });
}

async function endsInOrder(handled, count) {
  await until("all", () => new Set(handled).size === count);
  assertEquals([...new Set(handled)], range(count));
}

for (const concurrency of [1, 10]) {
  const kind = concurrency === 1 ? "a lone receiver" : "inOrder";
  const wrap = concurrency === 1 ? (_, handler) => handler : wrappedInOrder;

  test(`${kind} waits for its dead self`, async (place, proxy, via) => {
    await place.send(...range(40));
    const handled = [];
    let closeOrphans;
    const handler = wrap(place, ({ body }) => {
      if (body !== "6" || closeOrphans) return handled.push(+body);
      closeOrphans = proxy.reset();
      throw new DontAckAction();
    });
    const receiver = place.start(handler, { via, concurrency, pause: 60_000 });
    await receiver.logs(/^to keep the order/);
    await sleep(300);
    closeOrphans();
    await endsInOrder(handled, 40);
  });

  test(
    `${kind} waits before its first message too`,
    async (place, proxy, via) => {
      const handled = [];
      const handler = wrap(place, ({ body }) => void handled.push(+body));
      const receiver = await place.listen(handler, { via, concurrency });
      const closeOrphans = proxy.reset();
      await place.send(...range(40));
      await receiver.logs(/^to keep the order/);
      closeOrphans();
      await endsInOrder(handled, 40);
    },
  );
}

test(
  "a receiver with no order to keep waits for nobody",
  async (place, proxy, via) => {
    const receiver = await place.listen(() => {}, { via, concurrency: 2 });
    proxy.reset();
    await receiver.logs(/^waiting/, 2);
    assertEquals(waitsOf(receiver), []);
  },
);

test("nor for another receiver's inOrder", async (place, proxy, via) => {
  wrappedInOrder(place, () => {});
  await place.send("a");
  const receiver = await place.listen(() => {}, { via, concurrency: 2 });
  await receiver.sees(1);
  proxy.reset();
  await receiver.logs(/^waiting/, 2);
  assertEquals(waitsOf(receiver), []);
});

test("nor, while idle, for another topic's", async (place, proxy, via) => {
  await using other = await newPlace("rabbitmq");
  const options = { path: ":memory:", key: () => "k", parse: text };
  const ordered = inOrder(() => {}, options);
  place.stack.defer(ordered.close);
  const { topic } = other;
  const log = memoryLog();
  other.broker.receive({
    topic,
    parse: text,
    handler: ordered,
    delays: [],
    log,
  });
  const receiver = await place.listen(() => {}, { via, concurrency: 2 });
  proxy.reset();
  await receiver.logs(/^waiting/, 2);
  assertEquals(waitsOf(receiver), []);
});

test("one that joins during a break is company", async (place, proxy, via) => {
  const receiver = await place.listen(() => {}, { via });
  const other = await rawRabbit(place);
  const closeOrphans = proxy.reset();
  closeOrphans();
  await other.consume(place.topic, () => {});
  await receiver.logs(/^waiting/, 2);
  await sleep(7000); // Two looks.
  proxy.reset();
  await receiver.logs(/^waiting/, 3);
  assertEquals(waitsOf(receiver).filter((line) => /\d{3} s/.test(line)), []);
});

test("a first connection that is dropped late is tried again", async (place) => {
  const { hostname, port } = new URL(place.options.url);
  let accepted = 0;
  const balancer = createServer((client) => {
    client.on("error", () => {});
    if (accepted++ === 0) return setTimeout(() => client.destroy(), 3600);
    const broker = connect(+port || 5672, hostname).on("error", () => {});
    client.pipe(broker).pipe(client);
  });
  await once(balancer.listen(0, "127.0.0.1"), "listening");
  place.stack.defer(() => void balancer.close());
  const url = new URL(place.options.url);
  url.host = `127.0.0.1:${balancer.address().port}`;
  await place.connect({ url });
  assertEquals(accepted, 2);
});

for (const type of ["quorum", "classic"]) {
  test(
    `a ${type} single active consumer leaves the order to RabbitMQ`,
    async (place, proxy, via) => {
      const args = { "x-queue-type": type, "x-single-active-consumer": true };
      const channel = await rawRabbit(place);
      await channel.assertQueue(place.topic, { arguments: args });
      const handled = [];
      const handler = ({ body }) => handled.push(+body);
      const receiver = await place.listen(handler, { via });
      const closeOrphans = proxy.reset();
      await place.send(...range(9));
      await receiver.logs(/^waiting/, 2);
      closeOrphans();
      await endsInOrder(handled, 9);
      assertEquals(waitsOf(receiver), []);
    },
  );
}
