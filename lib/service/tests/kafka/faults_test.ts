// SPDX-License-Identifier: MIT

// Stalls, resets, hung handlers, huge batches and hosts that refuse things.

import { Buffer } from "node:buffer";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import kafkajs from "kafkajs";
import { Script } from "../../../../compose/demo/script.ts";
import { DeferMessageAction, RejectMessageAction } from "../../pump.ts";
import { memoryLog, text } from "../../../../compose/harness/fakes.ts";
import {
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { fussyHost, proxied } from "./proxy.ts";
import { commit, writeBatch } from "./records.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";

const test = (name, body) => testOn(["kafka"], name, body);
const compression = kafkajs.CompressionTypes.GZIP;
const reject = () => Promise.reject(new RejectMessageAction());

test("one gzip batch of 200,000 records is handled, and listed", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  const count = 200_000;
  const messages = range(count).map(() => ({ value: "x" }));
  await raw.create(topic);
  await writeBatch(place, topic, messages);
  const [stop, group] = [new AbortController(), `${topic}.g`];
  let handled = 0;
  await place.broker.receive({
    topic,
    group,
    parse: text,
    handler: () => ++handled === count && stop.abort(),
    log: memoryLog(),
    signal: stop.signal,
  });
  assertEquals(handled, count);

  await writeBatch(place, `${group}.dlq`, messages);
  assertEquals((await place.dlq({ group }).status()).letters, count);
});

test("a batch that expands past the limit stops the receiver", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic);
  const value = Buffer.alloc(2 ** 20);
  const messages = range(65).map(() => ({ partition: 0, value }));
  await raw.producer.send({ topic, compression, messages });
  const receiver = place.start();
  await assertRejects(
    () => receiver.done,
    Error,
    `batch at offset 0 of ${topic}, partition 0: it expands to more than 64 MiB`,
  );
  assertEquals(receiver.lines.filter((line) => /^reconn/.test(line)), []);

  await place.send("next"); // The remedy that the error gives.

  await commit(raw, topic, topic, 65, null);
  await (await place.listen()).sees(1);
});

test("records that are not acked don't keep their fetches", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic);
  const filler = { key: "large", value: Buffer.alloc(900_000) };
  for (const _ of range(100)) {
    const messages = [{ key: "held", value: "small" }, filler];
    await raw.producer.send({ topic, compression, messages });
  }
  const script = place.stack.use(
    new Script([
      "eval",
      "--v8-flags=--expose-gc",
      `
    import { connect } from "./lib/service/kafka/transport.ts";
    import { DontAckAction } from "./lib/service/pump.ts";
    const kafka = await connect(${JSON.stringify(place.options)});
    let seen = 0;
    function handler({ body }) {
      if (body < 10) throw new DontAckAction();
      if (++seen < 100) return;
      setInterval(() => {
        gc();
        console.log("MiB", Math.round(process.memoryUsage().external / 2 ** 20));
      }, 200);
    }
    const parse = (body) => body.length;
    await kafka.receive({ topic: "${topic}", parse, handler, concurrency: 2 });`,
    ]),
  );
  const [, , { text }] = await script.prints(/^MiB/, 3);
  assert(+text.slice(4) < 30, text); // The fetches came to 86 MiB.
});

test("close leaves no socket to a stalled broker, and settles every send", async (place) => {
  const { topic } = place;
  // With no timeout, only close itself can end a request.
  const { proxy, via } = await proxied(place, { enforceRequestTimeout: false });
  await via.send(topic, { body: "first" });
  const receiver = await place.listen(() => {
    proxy.stalled = true;
    return reject(); // Its copy is never confirmed.
  }, { via, grace: 100 });
  await receiver.sees(1);
  const sends = Promise.allSettled([
    ...range(1200).map((n) => via.send(topic, { body: `${n}` })),
    via.send(`${topic}.other`, { body: "needs an admin" }),
  ]);
  const listing = via.deadLetters({ topic }).list().catch((error) => error);
  await via.close();
  assertEquals(proxy.sockets.filter((socket) => !socket.destroyed).length, 0);
  const opened = proxy.sockets.length;
  assert((await sends).every(({ status }) => status === "rejected"));
  assert(await listing instanceof Error);
  await receiver.done;
  await sleep(1500); // Longer than any wait of kafkajs's between tries.
  assertEquals(proxy.sockets.length, opened);

  const next = await place.listen();
  await next.sees(1);
  assertEquals(next.bodies(), ["first"]);
});

test("close lets a send that is under way finish", async (place) => {
  const via = await place.connect();
  await via.send(place.topic, { body: "a" });
  const sent = via.send(place.topic, { id: "b", body: "b" });
  await via.close();
  assertEquals(await sent, "b");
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

test("a watch reconnects, and still hides marked letters", async (place) => {
  const ids = await place.fill(9);
  await place.dlq().purge({ where: ({ id }) => id > 3 });
  const { proxy, via } = await proxied(place);
  const [shown, log] = [[], memoryLog()];
  const watching = via.deadLetters({ topic: place.topic, log })
    .watch(({ id }) => shown.push(id));
  await until("three letters", () => shown.length === 3);
  proxy.onRequest = (_, socket) => void socket.resetAndDestroy();
  await until("the loss", () => log.lines.some((line) => /^reconn/.test(line)));
  proxy.onRequest = () => {};
  const late = { id: "late", body: null, headers: {} };
  await place.broker.sendCopy(`${place.topic}.dlq`, late, place.topic);
  await until("the late one", () => shown.includes("late"));
  await via.close();
  await watching;
  assertEquals(new Set(shown), new Set([...ids.slice(0, 3), "late"]));
});

test("another kind of client in the group is named, with the remedy", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic);
  function range(context) {
    const assigner = kafkajs.PartitionAssigners.roundRobin(context);
    return { ...assigner, name: "range" };
  }
  const old = raw.kafka.consumer({
    groupId: topic,
    partitionAssigners: [range],
    maxWaitTimeInMs: 20,
  });
  place.stack.defer(() => old.disconnect());
  await old.subscribe({ topic });
  await old.run({ eachMessage() {} });
  const { message } = await assertRejects(() => place.start().done, Error);
  assertMatch(message, RegExp(`still in the consumer group ${topic}.*Stop`));
});

test("a host that caps max.message.bytes gets what it allows", async (place) => {
  const via = await fussyHost(
    place,
    (name, value) => name === "max.message.bytes" && value > 1_048_588,
  );
  await place.listen(reject, { via });
  const raw = await rawKafka(place);
  const limit = await raw.setting(`${place.topic}.dlq`, "max.message.bytes");
  assertEquals(limit, "1048588");
});

const refusesBoth = (name, value) =>
  name === "min.insync.replicas" || /^retention/.test(name) && value < 0;

test("a host's own retention and in-sync count do, if the source has them", async (place) => {
  const { topic } = place;
  const via = await fussyHost(place, refusesBoth);
  await place.listen(reject, { via });
  await via.send(topic, { body: "a" });
  await place.letters(1);
  const { setting } = await rawKafka(place);
  for (const name of ["retention.ms", "min.insync.replicas"]) {
    assertEquals(
      await setting(`${topic}.dlq`, name),
      await setting(topic, name),
    );
  }
});

test("if they would make a copy less safe, it lists what to create", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic, { "retention.ms": "-1" });
  const via = await fussyHost(place, refusesBoth);
  const wanted = ["dlq", "retry.0", "retry.200"].map((s) => `${topic}.${s}`);
  await assertRejects(
    () => place.start(reject, { via }).done,
    Error,
    `Have ${wanted.join(", ")} created with replication factor 1 and`,
  );
  const made = await raw.admin.listTopics();
  assertEquals(wanted.filter((name) => made.includes(name)), []);
});
