// SPDX-License-Identifier: MIT

// RabbitMQ behind a network that stalls or breaks.

import { Buffer } from "node:buffer";
import { assertEquals, assertMatch, assertRejects } from "@std/assert";
import amqplib from "amqplib";
import { DeferMessageAction, RejectMessageAction } from "../../public.ts";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import {
  newPlace,
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";
import { addLetters, leakyProxy, orderIn, startProxy } from "./tools.ts";

function test(name, body) {
  testOn(["rabbitmq"], name, async (place) => {
    const proxy = await startProxy(place);
    await body(place, proxy, await place.connect({ url: proxy.url }));
  });
}

test(
  "close leaves no socket to a stalled broker",
  async (place, proxy, via) => {
    const { topic } = place;
    await via.send(topic, { body: "a" });
    await addLetters(place, 1);
    await (await place.listen(() => {}, { via })).sees(1);
    const dlq = via.deadLetters({ topic, log: memoryLog() });
    const shown = [];
    const watching = dlq.watch((letter) => shown.push(letter));
    await until("the letter", () => shown.length);

    proxy.stalled = true;
    const before = proxy.accepted;
    const calls = Promise.allSettled([
      ...range(3).map(() => via.send(topic, { body: "b" })),
      via.send(`${topic}.new`, { body: "c" }),
      via.send(topic, { body: new Uint8Array(17 * 2 ** 20) }),
      ...range(2).map(() =>
        via.publish("amq.topic", "k", { id: "1", body: "" })
      ),
      dlq.list(),
    ]);
    const connecting = place.start(() => {}, { via });
    await until("two handshakes", () => proxy.accepted === before + 2);
    await via.close();
    await Promise.all([watching, connecting.done]);
    assertEquals((await calls).filter(({ reason }) => !reason), []);
    await assertRejects(
      () => via.send(topic, { body: "d" }),
      Error,
      "is closed",
    );
    await until("no socket", () => proxy.open.size === 0);
    assertEquals(proxy.accepted, before + 2);
  },
);

test("no socket outlives its session", async (place, proxy) => {
  const url = new URL(proxy.url);
  url.searchParams.set("heartbeat", "1");
  const quiet = new Set(proxy.open);
  const via = await place.connect({ url: url.href });
  const receiver = await place.listen(() => {}, { via });
  const sockets = [...proxy.open].filter((socket) => !quiet.has(socket));
  proxy.stalled = true;
  await receiver.logs(/^reconnecting/);
  await until("no socket", () => sockets.every((s) => !proxy.open.has(s)));
  await receiver.stop();
  await until("no socket", () => proxy.open.size === quiet.size);
});

test(
  "a watch reconnects, and starts from the top",
  async (place, proxy, via) => {
    await addLetters(place, 2);
    const [stop, shown] = [new AbortController(), []];
    const name = { topic: place.topic, log: memoryLog(), signal: stop.signal };
    const done = via.deadLetters(name).watch(({ id }) => shown.push(+id));
    await until("two letters", () => shown.length === 2);
    proxy.reset();
    await until("both again", () => shown.length === 4);
    await addLetters(place, 1, 3);
    await until("the new one", () => shown.length === 5);
    stop.abort();
    await done;
    assertEquals(shown, [1, 2, 1, 2, 3]);
  },
);

test(
  "a pass that is cut off says so, and loses nothing",
  async (place, proxy, via) => {
    await addLetters(place, 700);
    const where = ({ id }) => id === "250" && proxy.reset();
    await assertRejects(
      () => via.deadLetters({ topic: place.topic }).list({ where }),
      Error,
    );
    assertEquals(new Set(await orderIn(place)).size, 700);
  },
);

// RabbitMQ 4.3 sends this frame at the consumer timeout, and keeps the channel.
test(
  "a cancel for a queue that exists names the timeout",
  async (place, proxy, via) => {
    let cancel;
    proxy.onReply = (chunk, client) => {
      const consumeOk = chunk.indexOf("003c0015", 0, "hex");
      if (consumeOk !== 7) return;
      const method = chunk.subarray(7, 7 + chunk.readUInt32BE(3));
      const frame = Buffer.concat([
        chunk.subarray(0, 7),
        method,
        Buffer.of(1, 0xce),
      ]);
      frame.writeUInt32BE(method.length + 1, 3);
      frame.writeUInt16BE(30, 9);
      cancel = () => client.write(frame);
    };
    const receiver = await place.listen(() => {}, { via });
    cancel();
    await receiver.logs(/^reconnecting.*still exists.*raise consumer_timeout/);
    await receiver.logs(/^waiting/, 2);
  },
);

testOn(
  ["rabbitmq"],
  "connect waits for a broker that is late",
  async (place) => {
    const { url, open } = leakyProxy(place);
    const [via] = await Promise.all([
      place.connect({ url: url.href }),
      sleep(1000).then(open),
    ]);
    assertEquals(await via.send(place.topic, { id: "m", body: "" }), "m");
    const notAmqp = () => place.connect({ url: `http://${url.host}` });
    await assertRejects(notAmqp, TypeError, "url must look like");
  },
);

/** Each of these outlasts the 30 s for which we await an answer. */
const SLOW_CASES = {
  async "a node that hangs is left, by the publisher too"(place, proxy) {
    const url = [proxy.url, place.options.url].map((each) => {
      const url = new URL(each);
      url.searchParams.set("heartbeat", "0");
      return url;
    });
    const via = await place.connect({ url });
    const receiver = await place.listen(() => {}, { via, concurrency: 2 });
    const accepted = proxy.accepted;
    proxy.stalled = true;
    await receiver.logs(/^reconnecting.*has stopped answering/);
    await receiver.logs(/^waiting/, 2);
    assertEquals(await via.send(place.topic, { id: "m", body: "" }), "m");
    assertEquals(proxy.accepted, accepted);
  },

  async "a first start on a narrow link is no outage"(place, proxy) {
    await place.broker.send(place.topic, { body: new Uint8Array(4_000_000) });
    proxy.replyBytesPerSecond = 120_000;
    const via = await place.connect({ url: proxy.url });
    const receiver = place.start(() => {}, { via });
    await until("it", () => receiver.seen.length, 200_000);
    assertEquals(receiver.lines, [`waiting for messages on ${place.topic}`]);
  },
};

Deno.test("rabbitmq: a slow link is told from a node that hangs", async () => {
  const results = await Promise.allSettled(
    Object.values(SLOW_CASES).map(async (run) => {
      await using place = await newPlace("rabbitmq");
      await run(place, await startProxy(place));
    }),
  );
  for (const { reason } of results) if (reason) throw reason;
});

for (const Action of [RejectMessageAction, DeferMessageAction]) {
  test(
    `a stop gives up the copy of a ${Action.name} in a silent outage`,
    async (place, proxy, via) => {
      await place.send("a");
      const receiver = await place.listen(() => {
        proxy.stalled = true;
        throw new Action();
      }, { via, grace: 100 });
      await receiver.sees(1);
      await receiver.stop();
      assertMatch(receiver.lines.at(-1), /was not stored: no answer in 3 s/);
      proxy.reset();
      await (await place.listen()).sees(1);
    },
  );
}

test("a send says why its connection broke", async (place, proxy, via) => {
  const send = (topic) => via.send(topic, { body: "a" });
  await send(place.topic);
  proxy.stalled = true;
  const sends = Promise.allSettled([
    send(place.topic), // It awaits its confirm,
    send(`${place.topic}.dlq`), // this one its queue,
    via.publish("amq.topic", "k", { body: "a" }), // and this one a channel.
  ]);
  await sleep(100);
  proxy.reset();
  for (const { reason } of await sends) {
    assertMatch(reason.message, /ECONNRESET|EPIPE|Unexpected close/);
  }
});

test(
  "a receiver that had company doesn't wait for it",
  async (place, proxy, via) => {
    const receiver = await place.listen(() => {}, { via });
    // It learns of the other from a declare-ok that counts two consumers.
    let knows = false;
    proxy.onReply = (chunk) =>
      knows ||= /0032000b.*00000002ce$/.test(chunk.toString("hex"));
    await (await rawRabbit(place)).consume(place.topic, () => {});
    await until("its next look", () => knows);
    await sleep(100);
    proxy.reset();
    await receiver.logs(/^waiting/, 2);
    assertEquals(
      receiver.lines.filter((line) => /keep the order/.test(line)),
      [],
    );
  },
);

test("nobody else's connection is changed", async (place) => {
  const again = await import("../../rabbitmq/client/headers.ts?again");
  await place.listen();
  const [theirs, ours] = await Promise.all(
    range(2).map(() => amqplib.connect(place.options.url)),
  );
  for (const each of [theirs, ours]) place.stack.defer(() => each.close());
  again.keepHeaderBytes(ours);
  const { recvFrame } = theirs.connection;
  assertEquals(Object.hasOwn(theirs.connection, "recvFrame"), false);
  assertEquals(/parseFrame/.test(`${recvFrame}`), true); // It is amqplib's own.
});
