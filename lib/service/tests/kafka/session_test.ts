// SPDX-License-Identifier: MIT

// A receiver's heartbeats: slow and hung handlers, stalls and hiccups.

import { Buffer } from "node:buffer";
import { assert, assertEquals } from "@std/assert";
import {
  range,
  SESSION_TIMEOUT,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { DeferMessageAction } from "../../public.ts";
import { proxied } from "./proxy.ts";
import { members, named, write } from "./records.ts";

const test = (name, body) => testOn(["kafka"], name, body);
const LONG = SESSION_TIMEOUT + 2000;

/** Blocks this whole process, as a synchronous handler would. */
function block(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

test("a handler, then a delay, longer than the session: no rebalance", async (place) => {
  const { admin } = await rawKafka(place);
  const receiver = await place.listen(async ({ attempt }) => {
    if (attempt > 1) return;
    await sleep(LONG);
    throw new DeferMessageAction();
  }, { delays: [LONG] });
  const before = await members(admin, place.topic);
  await place.send("a");
  await receiver.sees(2);
  await sleep(1000);
  assertEquals(receiver.seen.map(({ attempt }) => attempt), [1, 2]);
  assertEquals(await members(admin, place.topic), before);
});

for (const cause of ["a new delay", "a reset"]) {
  test(`after ${cause}, the rest flow past a hung handler`, async (place) => {
    const { topic } = place;
    const { proxy, via } = await proxied(place, {
      consumer: { sessionTimeout: 2000 },
    });
    const hung = Promise.withResolvers();
    const receiver = await place.listen(({ body, attempt }) => {
      if (body === "hung") return hung.promise;
      if (body !== "deferred" || attempt > 1) return;
      throw new DeferMessageAction("", { delay: 1000 });
    }, { via, concurrency: 50, grace: 300 });
    place.stack.defer(hung.resolve);
    const send = (body, key = body) => place.broker.send(topic, { body, key });
    await send("hung");
    await receiver.sees(1);
    if (cause === "a reset") proxy.reset();
    else await send("deferred");

    await until("the abort", () => receiver.seen[0].signal.aborted);
    await send("behind", "hung");
    await Promise.all(range(100).map((n) => send(`${n}`)));
    const numbers = () => new Set(receiver.bodies().filter(Number));
    await until("the rest", () => numbers().size === 100);
    const ofItsKey = () =>
      receiver.bodies().filter((b) => /hung|behind/.test(b));
    assertEquals(ofItsKey(), ["hung"]);
    hung.resolve();
    await until("its key", () => ofItsKey().includes("behind"));
  });
}

test("once its session may be over, a receiver starts no handler", async (place) => {
  const { topic } = place;
  await (await rawKafka(place)).create(topic, {}, { numPartitions: 1 });
  await write(place, topic, named("row", 900));
  const { proxy, via } = await proxied(place);
  const states = [];
  const stalled = await place.listen(() => sleep(20), {
    via,
    onState: (state) => states.push(state),
  });
  await stalled.sees(1);
  proxy.stalled = true;
  const successor = await place.listen();
  await successor.sees(1);
  await stalled.logs(/^reconnecting.*no heartbeat got through in 6 s/);
  assertEquals(states, ["connecting", "receiving", "reconnecting"]);
  assert(stalled.seen.at(-1).at < successor.seen[0].at);
  assert(stalled.seen.length < 900, "it had records left to start");
  proxy.reset();
  proxy.stalled = false;
});

for (const silent of ["the heartbeats' connection", "every connection"]) {
  test(`when ${silent} goes silent, a running handler keeps its record`, async (place) => {
    const HEARTBEAT = 12;
    await (await rawKafka(place)).create(place.topic, {}, { numPartitions: 1 });
    const { proxy, via } = await proxied(place);
    const done = Promise.withResolvers();
    const slow = await place.listen(() => done.promise, { via, grace: 60_000 });
    place.stack.defer(done.resolve);
    await place.send("a");
    await slow.sees(1);
    proxy.onRequest = (chunk, socket) => {
      if (chunk.readInt16BE(4) !== HEARTBEAT) return;
      proxy.onRequest = () => {};
      if (silent === "every connection") proxy.silence();
      else proxy.dead.add(socket);
    };
    const other = place.start();
    await sleep(2 * SESSION_TIMEOUT + 1000);
    assertEquals(other.bodies(), []);
    done.resolve();
    await place.send("b");
    const all = () => [...slow.bodies(), ...other.bodies()];
    await until("the next", () => all().includes("b"));
  });
}

test("a handler that blocks past the session runs once, and the log says so", async (place) => {
  await place.send("slow", "next");
  const story = [];
  const receiver = await place.listen(({ body }) => {
    story.push(body);
    if (body === "slow") block(LONG);
  }, { onState: (state) => story.push(state) });
  await receiver.sees(2);
  assertEquals(story.slice(2), ["slow", "reconnecting", "receiving", "next"]);
  await receiver.logs(/^reconnecting.*a handler blocked this process/);
});

test("handlers that block for half the session, one after another, keep it", async (place) => {
  await place.send("1", "2", "3");
  const receiver = await place.listen(({ body }) => {
    if (body < 3) block(SESSION_TIMEOUT / 2 + 100);
  });
  await receiver.sees(3);
  assertEquals([receiver.bodies(), receiver.lines.length], [
    ["1", "2", "3"],
    1,
  ]);
});

test("after a hiccup, an idle receiver fetches next to nothing", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic, {}, { numPartitions: 12 });
  const value = Buffer.alloc(100_000);
  const messages = range(12).map((n) => ({ partition: n - 1, value }));
  await raw.producer.send({ topic, messages });
  const { proxy, via } = await proxied(place);
  await (await place.listen(() => {}, { via })).sees(12);
  const bytes = () => proxy.sockets.reduce((sum, s) => sum + s.bytesRead, 0);
  const before = bytes();
  assert(before > 1_200_000);
  block(400);
  await sleep(3000);
  assert(bytes() - before < 50_000, `${bytes() - before} bytes`);
});
