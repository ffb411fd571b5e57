// SPDX-License-Identifier: MIT

// The traps that only Kafka has.

import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { createConnection } from "node:net";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import kafkajs from "kafkajs";
import { text } from "../../../../compose/harness/fakes.ts";
import {
  DeferMessageAction,
  deferMessageOnError,
  DontAckAction,
  rejectMessageOnError,
} from "../../pump.ts";
import { freePort } from "../../../../compose/brokers/processes.ts";
import { connectTo } from "../../../../compose/harness/connect.ts";
import {
  fail,
  header,
  range,
  SESSION_TIMEOUT,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";

const test = (name, body) => testOn(["kafka"], name, body);
const LONG = SESSION_TIMEOUT + 2000;

async function members(admin, group) {
  const { groups } = await admin.describeGroups([group]);
  return groups[0].members.map(({ memberId }) => memberId);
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

test("a handler that blocks past the session runs once", async (place) => {
  const lock = new Int32Array(new SharedArrayBuffer(4));
  await place.send("slow", "next");
  const receiver = await place.listen(({ body }) => {
    if (body === "slow") Atomics.wait(lock, 0, 0, LONG);
  });
  await receiver.sees(2);
  assertEquals(receiver.bodies(), ["slow", "next"]);
});

test("other partitions flow past a don't-ack, which isn't committed", async (place) => {
  const { admin, producer } = await rawKafka(place);
  const { topic } = place;
  const receiver = await place.listen(({ body }) => {
    if (body === "stuck") throw new DontAckAction();
  });
  const put = (partition, ...values) =>
    producer.send({
      topic,
      messages: values.map((value) => ({ partition, value })),
    });
  await put(0, "a", "stuck", "behind");
  await receiver.logs(/^not acked/, 2);
  await Promise.all([put(1, "b"), put(2, "c")]);
  await until(
    "b and c",
    () => ["b", "c"].every((b) => receiver.bodies().includes(b)),
  );
  await receiver.stop();
  assert(!receiver.bodies().includes("behind"));
  const [{ partitions }] = await admin.fetchOffsets({
    groupId: topic,
    topics: [topic],
  });
  assertEquals(partitions.map(({ offset }) => offset), ["1", "1", "1"]);
});

test("a backlog doesn't keep a due message waiting", async (place) => {
  await place.send("deferred", ...range(200));
  const receiver = await place.listen(({ body, attempt }) => {
    if (body === "deferred" && attempt === 1) throw new DeferMessageAction();
    return sleep(50);
  });
  await until(
    "its return",
    () => receiver.bodies().lastIndexOf("deferred") > 0,
  );
  assert(!receiver.bodies().includes("200"));
});

test("one group's retries and replays never reach another", async (place) => {
  const group = `${place.topic}.billing`;
  const other = await place.listen();
  const failing = await place.listen(deferMessageOnError(fail), { group });
  await place.send("a");
  await failing.logs(/^rejected/);
  assertEquals(await place.dlq({ group }).replay(), 1);
  await failing.logs(/^rejected/, 2);
  assertEquals([other.bodies(), failing.seen.length], [["a"], 4]);
  assertEquals(await place.letters(0), []);
  const [letter] = await place.letters(1, { group });
  assertEquals(header(letter, "OriginalTopic"), place.topic);
});

test("receivers with different delays read each other's retries", async (place) => {
  const once = ({ attempt }) =>
    attempt === 1 && Promise.reject(new DeferMessageAction());
  const old = await place.listen(once, { delays: [100] });
  const fresh = await place.listen(once, { delays: [150] });
  for (const n of range(30)) {
    await place.broker.send(place.topic, { body: `${n}`, key: `${n}` });
  }
  const retried = () =>
    [...old.seen, ...fresh.seen].filter((m) => m.attempt === 2);
  await until(
    "30 retries",
    () => new Set(retried().map((m) => m.body)).size === 30,
  );
});

test("a record near the size limit fits in every copy", async (place) => {
  const raw = await rawKafka(place);
  const { topic } = place;
  const configEntries = [{ name: "max.message.bytes", value: "1500000" }];
  await raw.admin.createTopics({
    waitForLeaders: false,
    topics: [{ topic, configEntries }],
  });
  const receiver = await place.listen(
    deferMessageOnError(() => Promise.reject(new Error("€".repeat(9999)))),
  );
  const tight = randomBytes(1_500_000 - 100);
  const packed = Buffer.alloc(8_000_000, "compressible ");
  await raw.producer.send({ topic, messages: [{ value: tight }] });
  const compression = kafkajs.CompressionTypes.GZIP;
  await raw.producer.send({
    topic,
    compression,
    messages: [{ value: packed }],
  });
  await receiver.logs(/^rejected/, 2);
  assertEquals(await place.dlq().replay(), 2);
  await receiver.logs(/^rejected/, 4);
  const letters = await place.letters(2);
  for (const sent of [tight, packed]) {
    assert(letters.some((l) => sent.equals(l.body)));
  }
  assertEquals(receiver.lines.filter((line) => /^not acked/.test(line)), []);
});

test("our topics keep everything, and a copy says where it was", async (place) => {
  const raw = await rawKafka(place);
  const { topic } = place;
  await place.listen(deferMessageOnError(fail));
  for (const suffix of ["", ".dlq", ".retry.0", ".retry.200"]) {
    assertEquals(await raw.setting(topic + suffix, "retention.ms"), "-1");
  }
  const messages = ["a", "b"].map((value) => ({ partition: 2, value }));
  await raw.producer.send({ topic, messages });
  const letter = (await place.letters(2)).find(({ body }) =>
    text(body) === "b"
  );
  assertEquals(letter.id, `${topic}-2-1`);
  const origin = ["OriginalPartition", "OriginalOffset"].map((h) =>
    header(letter, h)
  );
  assertEquals(origin, ["2", "1"]);
});

test("aborted transactions are skipped, and markers block nothing", async (place) => {
  const { kafka } = await rawKafka(place);
  const receiver = await place.listen(rejectMessageOnError(fail));
  const createPartitioner = kafkajs.Partitioners.DefaultPartitioner;
  const producer = kafka.producer({
    transactionalId: place.topic,
    idempotent: true,
    createPartitioner,
  });
  await producer.connect();
  place.stack.defer(() => producer.disconnect());
  for (
    const [suffix, end] of [["", "abort"], ["", "commit"], [".dlq", "commit"]]
  ) {
    const transaction = await producer.transaction();
    await transaction.send({
      topic: place.topic + suffix,
      messages: [{ key: "k", value: end }],
    });
    await transaction[end]();
    if (!suffix && end === "commit") await receiver.logs(/^rejected/);
  }
  assertEquals(receiver.bodies(), ["commit"]);
  await place.letters(2); // A commit resolves before its marker is written.
  assertEquals(await place.dlq().purge(), 2);
});

test("Ctrl-C ends a receiver that is still waiting to join", async (place) => {
  const { admin } = await rawKafka(place);
  const options = { ...place.options, consumer: { sessionTimeout: 60_000 } };
  const killed = place.worker({ options });
  await killed.prints(/^waiting/);
  await killed.stop("SIGKILL");
  const joining = place.worker({});
  await until(
    "a join",
    async () => (await members(admin, place.topic)).length === 2,
  );
  assertEquals([await joining.stop(), joining.lines], [0, []]);
  assertEquals((await members(admin, place.topic)).length, 2); // Still not joined.
});

for (
  const [fault, cause, line] of [
    [
      "stops answering",
      (s) => s.removeAllListeners("data"),
      /stopped answering/,
    ],
    [
      "drops it",
      (s) => s.destroy(new Error("reset")),
      /Connection error: reset/,
    ],
  ]
) {
  test(`a receiver says so when its broker ${fault}, and recovers`, async (place) => {
    const sockets = [];
    function socketFactory({ host, port, onConnect }) {
      sockets.push(createConnection({ host, port }, onConnect));
      return sockets.at(-1);
    }
    // The first broker in the list is down, which must not matter.
    const brokers = [`127.0.0.1:${freePort()}`, ...place.options.brokers];
    const options = {
      ...place.options,
      brokers,
      socketFactory,
      requestTimeout: 3000,
    };
    const via = place.stack.use(await connectTo("kafka", options));
    const receiver = await place.listen(() => {}, { via });
    await sleep(1500);
    assertEquals(receiver.lines.length, 1);
    sockets.forEach(cause);
    await receiver.logs(line);
    await receiver.logs(/^waiting/, 2);
    await place.send("a");
    await receiver.sees(1);
  });
}

test("one group on two topics: the newcomer is refused", async (place) => {
  const group = `${place.topic}.shared`;
  const first = await place.listen(() => {}, { group });
  // Both see the clash at the same moment, so a few tries make it a race.
  for (const _ of range(5)) {
    const { done } = place.start(() => {}, {
      topic: `${place.topic}.other`,
      group,
    });
    const either = () => Promise.race([done, first.done]);
    await assertRejects(either, Error, `reads both ${place.topic}.other and`);
  }
  await place.send("a");
  await first.sees(1);
});

test("a stranger that stays in the group stops a receiver, aloud", async (place) => {
  const [receiver, raw] = [await place.listen(), await rawKafka(place)];
  await raw.create(`${place.topic}.other`);
  const stranger = raw.kafka.consumer({
    groupId: place.topic,
    maxWaitTimeInMs: 100,
  });
  place.stack.defer(() => stranger.disconnect());
  await stranger.subscribe({ topic: `${place.topic}.other` });
  await stranger.run();
  await assertRejects(
    () => receiver.done,
    Error,
    "give each topic a group of its own",
  );
});

test("a partitioner that picks a missing partition loses nothing", async (place) => {
  const producer = { createPartitioner: () => () => 7 };
  const via = await place.connect({ producer });
  await place.send("a");
  const receiver = await place.listen(rejectMessageOnError(fail), { via });
  await receiver.logs(/^(not acked|rejected)/);
  assertMatch(
    receiver.lines[1],
    /^not acked .*a partition that the topic lacks/,
  );
  await receiver.stop();
  await assertRejects(
    () => via.send(place.topic, { body: "b" }),
    Error,
    "partition",
  );
  await place.listen(rejectMessageOnError(fail));
  assertEquals((await place.letters(1)).map(({ body }) => text(body)), ["a"]);
});
