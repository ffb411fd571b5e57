// SPDX-License-Identifier: MIT

// A broker that misses a deadline is left, and one that is only slow is not.

import { Buffer } from "node:buffer";
import { once } from "node:events";
import { createConnection, createServer, Socket } from "node:net";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { freePort } from "../../../../compose/brokers/ports.ts";
import { range, sleep, testOn } from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { DontAckAction } from "../../public.ts";
import { proxied } from "./proxy.ts";
import { writeBatch } from "./records.ts";

const test = (name, body) => testOn(["kafka"], name, body);
const [PRODUCE, JOIN_GROUP, SYNC_GROUP, DESCRIBE_GROUPS] = [0, 11, 14, 15];
const apiOf = (request) => request.length > 6 && request.readInt16BE(4);
const reconnects = ({ lines }) => lines.filter((line) => /^reconn/.test(line));

/** A broker may say nothing at all for 4.5 s. */
const SHORT = { connectionTimeout: 1500, requestTimeout: 13_500 };

for (const fault of ["hangs", "is off", "accepts and closes"]) {
  test(`a first address that ${fault} is tried once`, async (place) => {
    const silent = createServer((socket) => {
      socket.on("error", () => {}).resume();
      if (fault === "accepts and closes") socket.on("data", () => socket.end());
    });
    await once(silent.listen(freePort(), "127.0.0.1"), "listening");
    place.stack.defer(() => void silent.close());
    const dead = silent.address().port;
    let tries = 0;
    function socketFactory({ host, port, onConnect }) {
      if (port === dead) tries++;
      if (port === dead && fault === "is off") return new Socket();
      return createConnection({ host, port }, onConnect);
    }
    const brokers = [`127.0.0.1:${dead}`, ...place.options.brokers];
    const via = await place.connect({ brokers, socketFactory });
    const receiver = await place.listen(() => {}, { via });
    await via.send(place.topic, { body: "a" });
    await receiver.sees(1);
    const { letters } = await via.deadLetters({ topic: place.topic }).status();
    assertEquals([letters, tries, reconnects(receiver)], [0, 1, []]);
  });
}

test("a send to a broker that hangs has an end, even with no request timeout", async (place) => {
  const options = {
    ...SHORT,
    enforceRequestTimeout: false,
    retry: { retries: 1 },
  };
  const { proxy, via } = await proxied(place, options);
  const send = () => via.send(place.topic, { body: "a" });
  await send();
  proxy.stalled = true;
  await assertRejects(send, Error, "it has stopped answering");
  proxy.stalled = false;
  await send();
});

test("a send leaves a connection that has died in silence", async (place) => {
  const { proxy, via } = await proxied(place, { requestTimeout: 3000 });
  await via.send(place.topic, { body: "a" });
  proxy.silence();
  assertEquals(await via.send(place.topic, { id: "b", body: "b" }), "b");
});

test("an answer that is slow, as to a large batch, is waited for", async (place) => {
  const { proxy, via } = await proxied(place, SHORT);
  await via.send(place.topic, { body: "a" });
  const producing = [];
  proxy.onRequest = (chunk, socket) => {
    if (apiOf(chunk) === PRODUCE) producing.push(socket);
  };
  proxy.delayOf = (socket) => producing.includes(socket) ? 10_000 : 0;
  await via.send(place.topic, { body: "b" });
  assertEquals(producing.length, 1);
});

test("a large record on a narrow link is confirmed, and written once", async (place) => {
  // Every socket's bytes wait in one line, at 120 KB a second.
  let [line, written] = [Promise.resolve(), 0];
  function socketFactory({ host, port, onConnect }) {
    const socket = createConnection({ host, port }, onConnect);
    const write = socket.write.bind(socket);
    socket.write = (bytes) => {
      written += bytes.length;
      line = line.then(() => sleep(bytes.length / 120))
        .then(() => socket.writable && write(bytes));
    };
    return socket;
  }
  const options = { ...SHORT, socketFactory, retry: { retries: 0 } };
  const via = await place.connect(options);
  await via.send(place.topic, { body: new Uint8Array(900_000) });
  assert(written < 1_000_000, `${written} bytes`);
  assertEquals((await (await rawKafka(place)).size(place.topic)).high, 1);
});

test("a socketFactory that throws in a probe is a failed connection", async (place) => {
  const sockets = [];
  let [isDown, thrown] = [false, 0];
  function socketFactory({ host, port, onConnect }) {
    if (isDown) throw new Error(`no tunnel ${++thrown}`);
    sockets.push(createConnection({ host, port }, onConnect));
    return sockets.at(-1);
  }
  const options = { ...SHORT, socketFactory, retry: { retries: 0 } };
  const via = await place.connect(options);
  const send = () => via.send(place.topic, { id: "a", body: "a" });
  await send();
  isDown = true;
  for (const socket of sockets) socket.write = () => {};
  await assertRejects(send, Error, "it has stopped answering");
  assert(thrown > 0, "it probed");
  isDown = false;
  assertEquals(await send(), "a");
});

test("a link that is slower than two heartbeats works", async (place) => {
  const consumer = { ...place.options.consumer, heartbeatInterval: 100 };
  const { proxy, via } = await proxied(place, { consumer });
  await (await place.listen()).stop(); // It creates the topics.
  proxy.delayOf = () => 300;
  await place.send(...range(200));
  const receiver = await place.listen(() => sleep(5), { via });
  await receiver.sees(200);
  assertEquals(receiver.bodies().map(Number), range(200));
  assertEquals(reconnects(receiver), []);
});

test("a rebalance that outlasts every other deadline is waited for, on the same sockets", async (place) => {
  const slow = await place.listen(() => sleep(15_000), { grace: 60_000 });
  await place.send("a");
  await slow.sees(1);
  const { proxy, via } = await proxied(place, SHORT);
  const socketsAt = []; // How many it has opened, at each question as it waits.
  proxy.onRequest = (chunk) => {
    const isWaiting = Date.now() - slow.seen[0].at < 15_000;
    if (!isWaiting) return;
    if (apiOf(chunk) === JOIN_GROUP) socketsAt.length = 0;
    if (apiOf(chunk) === DESCRIBE_GROUPS) socketsAt.push(proxy.sockets.length);
  };
  const newcomer = await place.listen(() => {}, { via });
  assert(Date.now() - slow.seen[0].at >= 15_000, "the join had to wait");
  assertEquals([reconnects(newcomer), newcomer.bodies()], [[], []]);
  assert(socketsAt.length > 1, "it kept asking");
  assertEquals(socketsAt.at(-1), socketsAt[0]);
});

for (const [name, api] of Object.entries({ JOIN_GROUP, SYNC_GROUP })) {
  test(`connections that die in silence at a ${name} are noticed`, async (place) => {
    const { proxy, via } = await proxied(place, { requestTimeout: 600_000 });
    const receiver = await place.listen(() => {}, { via });
    proxy.onRequest = (chunk) => {
      if (apiOf(chunk) !== api) return;
      proxy.onRequest = () => {};
      proxy.silence();
    };
    const other = place.start(); // It starts a rebalance.
    await receiver.logs(/^reconnecting.*our join has no answer/);
    await other.stop();
    await place.send("a");
    await receiver.sees(1);
  });
}

test("a restart doesn't fetch what is settled past a stuck key", async (place) => {
  const { topic } = place;
  await (await rawKafka(place)).create(topic, {}, { numPartitions: 1 });
  await place.send("stuck");
  for (const _ of range(50)) {
    const value = () => crypto.getRandomValues(new Uint8Array(1000));
    await writeBatch(
      place,
      topic,
      range(200).map(() => ({ value: Buffer.from(value()) })),
    );
  }
  function handler({ body }) {
    if (body === "stuck") throw new DontAckAction();
  }
  const more = { concurrency: 10, pause: 60_000 };
  const first = await place.listen(handler, more);
  await first.sees(10_001);
  await first.stop();

  await place.broker.send(topic, { body: "new" });
  const { proxy, via } = await proxied(place);
  const second = await place.listen(handler, { ...more, via });
  await second.sees(2);
  assertEquals(second.bodies(), ["stuck", "new"]);
  const fetched = proxy.sockets.reduce((sum, s) => sum + s.bytesRead, 0);
  assert(fetched < 3_000_000, `${fetched} bytes, of 10,000,000`);
});

test("an address that Kafka advertised, and that is wrong, is named as such", async (place) => {
  const [given] = place.options.brokers;
  const [host, port] = given.split(":");
  // As under Docker, only the address that we are given leads to the broker.
  const socketFactory = ({ host: asked, onConnect }) =>
    createConnection(
      asked === "docker"
        ? { host, port: +port }
        : { host: "127.0.0.1", port: freePort() },
      onConnect,
    );
  const retry = { retries: 1 };
  const via = await place.connect({
    brokers: ["docker"],
    socketFactory,
    retry,
  });
  const advice =
    /Kafka advertised the address \S+:\d+, .*advertised.listeners.*ECONNREFUSED/;
  const { message } = await assertRejects(
    () => via.send(place.topic, { body: "a" }),
    Error,
  );
  assertMatch(message, advice);
  await place.start(() => {}, { via }).logs(advice);
});
