// SPDX-License-Identifier: MIT

// A RabbitMQ source: the order of its messages, and whose queue it is.

import { Buffer } from "node:buffer";
import { assertEquals, assertRejects } from "@std/assert";
import { DontAckAction } from "../../public.ts";
import {
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { startProxy } from "./tools.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";

const test = (name, body) => testOn(["rabbitmq"], name, body);

const QUORUM = { "x-queue-type": "quorum" };
const stuck = () => Promise.reject(new DontAckAction());
const moves = ({ lines }) => lines.filter((line) => /^moved/.test(line)).length;

async function declare(place, args, more) {
  const channel = await rawRabbit(place);
  await channel.assertQueue(place.topic, { arguments: args, ...more });
  return channel;
}

/** Receivers that hold the first messages, and stop. */
async function restart(place, times, { holds = 1, ...more } = {}) {
  for (const _ of range(times)) {
    const receiver = await place.listen(stuck, more);
    await until("them", () => new Set(receiver.bodies()).size === holds);
    await receiver.stop();
  }
}

for (const kind of ["our own", "a classic"]) {
  test(`on ${kind} queue, restarts keep the order`, async (place) => {
    if (kind === "a classic") await declare(place);
    await place.send(0, 1, 2, 3, 4);
    await restart(place, 22);
    const last = await place.listen();
    await last.sees(5);
    assertEquals(last.bodies(), ["0", "1", "2", "3", "4"]);
    const deliveries = kind === "a classic" ? 2 : 23;
    assertEquals(last.seen[0].envelope.deliveries, deliveries);
  });
}

test("on another quorum queue, half the limit moves it to the back", async (place) => {
  await declare(place, QUORUM);
  await place.send(0, 1, 2);
  await restart(place, 10);
  const last = await place.listen();
  await last.sees(3);
  assertEquals([last.bodies(), moves(last)], [["1", "2", "0"], 1]);
  assertEquals(last.seen[2].envelope.deliveries, 11);
});

test("a limit in the queue's arguments is found out", async (place) => {
  await declare(place, {
    ...QUORUM,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": "123",
    "x-max-length": 1000,
    "x-delivery-limit": 2,
  });
  await place.send(...range(20));
  await restart(place, 6, { concurrency: 10, holds: 20 });
  const last = await place.listen(() => {}, { concurrency: 10 });
  await last.sees(20);
  assertEquals([last.bodies(), moves(last)], [range(20).map(String), 20]);
});

test("a message that can't be moved is handled where it is", async (place) => {
  const full = { "x-max-length": 1, "x-overflow": "reject-publish" };
  const args = { ...QUORUM, ...full, "x-delivery-limit": 2 };
  const channel = await declare(place, args);
  await place.send(1);
  await channel.get(place.topic);
  await place.send(2, 3);
  await channel.close();
  const receiver = await place.listen(() => {}, { via: await place.connect() });
  await receiver.sees(3);
  await receiver.logs(/^could not move/);
  assertEquals(receiver.bodies(), ["1", "2", "3"]);
});

test("a stored spare is an ordinary message", async (place) => {
  const headers = {
    OriginalTopic: place.topic,
    OriginalExchange: "events",
    OriginalRoutingKey: "paid",
    HandledCount: 1,
    "x-pump-deliveries": 3,
    "x-pump-spare": crypto.randomUUID(),
  };
  await place.broker.send(place.topic, { body: "a", headers });
  const receiver = await place.listen();
  await receiver.sees(1);
  const [{ attempt, envelope }] = receiver.seen;
  assertEquals([attempt, envelope.deliveries, envelope.exchange], [
    2,
    4,
    "events",
  ]);
  assertEquals(envelope.headers["x-pump-spare"], undefined);
});

for (const type of ["quorum", "classic"]) {
  test(`a ${type} single active consumer hands over in order`, async (place) => {
    const args = { "x-queue-type": type, "x-single-active-consumer": true };
    await declare(place, args);
    const via = await place.connect({ prefetch: 3 });
    const handled = [];
    const active = await place.listen(
      ({ body }) => body > 2 ? stuck() : handled.push(+body),
      { via, pause: 60_000 },
    );
    await place.listen(({ body }) => handled.push(+body), { via });
    await place.send(...range(9));
    await active.sees(3);
    await active.stop();
    await until("all", () => handled.length >= 9);
    assertEquals(handled, range(9));
  });
}

for (const type of ["quorum", "classic"]) {
  test(`${type}: a stop hands over what it won't start`, async (place) => {
    await declare(place, { "x-queue-type": type });
    await place.send(...range(6));
    const [hung, failing] = range(2).map(() => Promise.withResolvers());
    const first = await place.listen(
      ({ body }) => body === "1" ? hung.promise : failing.promise,
      { concurrency: 2, grace: 60_000 },
    );
    place.stack.defer(() => [hung, failing].forEach((one) => one.resolve()));
    await first.sees(2);
    const stopping = first.stop();
    const second = await place.listen();
    await second.sees(4);
    failing.reject(new DontAckAction());
    await second.sees(5);
    hung.resolve();
    await stopping;
    await place.send("last");
    await second.sees(6);
    assertEquals(first.bodies(), ["1", "2"]);
    assertEquals(second.bodies().sort(), ["2", "3", "4", "5", "6", "last"]);
  });

  test(`${type}: a slow stop keeps the order for a standby`, async (place) => {
    const args = { "x-queue-type": type, "x-single-active-consumer": true };
    await declare(place, args);
    await place.send(...range(5));
    const slow = () => sleep(400).then(stuck);
    const active = await place.listen(slow, { concurrency: 2, pause: 60_000 });
    const standby = await place.listen();
    await active.stop();
    await standby.sees(5);
    assertEquals(standby.bodies(), range(5).map(String));
  });
}

test("a slow stop keeps the order for the next start", async (place) => {
  await place.send(...range(5));
  const slow = () => sleep(400).then(stuck);
  const first = await place.listen(slow, { concurrency: 2 });
  await first.sees(2);
  await first.stop();
  const second = await place.listen();
  await second.sees(5);
  assertEquals(second.bodies(), range(5).map(String));
});

test("a source that someone else declared is not made again", async (place) => {
  const channel = await declare(place, QUORUM);
  const receiver = await place.listen();
  await channel.deleteQueue(place.topic);
  await assertRejects(() => receiver.done, Error, "give the subscription its");
  await declare(place); // This throws if we have made one.
});

test("nor is our own, if someone has bound it", async (place) => {
  const receiver = await place.listen();
  assertEquals(receiver.lines[0], `created the queue ${place.topic}`);
  const channel = await rawRabbit(place);
  await channel.bindQueue(place.topic, "amq.direct", place.topic);
  channel.publish("amq.direct", place.topic, Buffer.of());
  await receiver.sees(1);
  await channel.deleteQueue(place.topic);
  await assertRejects(() => receiver.done, Error, "declared or bound it");
});

test("nor is one that auto-deletes when the connection drops", async (place) => {
  await declare(place, {}, { autoDelete: true });
  const proxy = await startProxy(place);
  const via = await place.connect({ url: proxy.url });
  const receiver = await place.listen(() => {}, { via });
  proxy.reset();
  await assertRejects(() => receiver.done, Error, `${place.topic} was deleted`);
});

test("an exclusive consumer is waited for", async (place) => {
  const channel = await declare(place);
  await channel.consume(place.topic, () => {}, { exclusive: true });
  const receiver = place.start();
  await receiver.logs(/^reconnecting.*exclusive use/);
  await channel.close();
  await receiver.logs(/^waiting/);
});

test("a stream is refused by name", async (place) => {
  const stream = { "x-queue-type": "stream" };
  const channel = await declare(place, stream);
  const { topic } = place;
  await assertRejects(() => place.start().done, Error, `${topic} is a stream`);
  await channel.assertQueue(`${topic}.dlq`, { arguments: stream });
  const dlq = place.dlq();
  for (const call of [dlq.list, dlq.replay, () => dlq.watch(() => {})]) {
    await assertRejects(call, Error, `${topic}.dlq is a stream`);
  }
});
