// SPDX-License-Identifier: MIT

// RabbitMQ behind a network that stalls or breaks.

import { Buffer } from "node:buffer";
import { assertEquals, assertRejects } from "@std/assert";
import amqplib from "amqplib";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import { range, testOn, until } from "../../../../compose/harness/place.ts";
import { addLetters, orderIn, startProxy } from "./tools.ts";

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
