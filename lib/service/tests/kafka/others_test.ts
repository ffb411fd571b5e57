// SPDX-License-Identifier: MIT

// Kafka among other clients, and with topics that other people manage.

import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";

import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";

import {
  DeferMessageAction,
  deferMessageOnError,
  DontAckAction,
} from "../../pump.ts";
import { seeded } from "../../../../compose/harness/fakes.ts";
import {
  fail,
  greeting,
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import {
  readFromJava,
  sendFromJava,
  sendFromLibrdkafka,
} from "./other-clients.ts";
import {
  createPartitioner,
  rawKafka,
} from "../../../../compose/harness/raw.ts";

const test = (name, body) => testOn(["kafka"], name, body);
const deferOnce = ({ attempt }) =>
  attempt === 1 && Promise.reject(new DeferMessageAction());

test("overlapping transactions are read as Java's consumer reads them", async (place) => {
  const raw = await rawKafka(place);
  const { topic } = place;
  await raw.create(topic, {}, { numPartitions: 1 });
  const producers = range(4).map((n) =>
    raw.kafka.producer({
      transactionalId: `${topic}.${n}`,
      idempotent: true,
      createPartitioner,
      retry: { initialRetryTime: 20, retries: 50 },
    })
  );
  for (const producer of producers) {
    place.stack.defer(() => producer.disconnect());
  }
  await Promise.all(producers.map((producer) => producer.connect()));

  const [random, open, committed] = [seeded(3), [], []];
  async function end(i, how) {
    await open[i].transaction[how]();
    if (how === "commit") committed.push(...open[i].numbers);
    open[i] = undefined;
  }
  for (const n of range(120)) {
    const i = Math.floor(random() * 4);
    open[i] ??= { transaction: await producers[i].transaction(), numbers: [] };
    // kafkajs takes a record with this key for the end of an aborted
    // transaction.
    const key = n % 2 ? Buffer.alloc(4) : "k";
    await open[i].transaction.send({
      topic,
      messages: [{ key, value: greeting(n) }],
    });
    open[i].numbers.push(n);
    if (random() < 0.35) await end(i, random() < 0.5 ? "commit" : "abort");
  }
  for (const i of [3, 2, 1, 0]) if (open[i]) await end(i, "abort");
  await place.send(greeting(999));
  const expected = [...committed.sort((a, b) => a - b), 999].map(greeting);
  assertEquals(await readFromJava(place, expected.length), expected);

  // A small fetch starts in the middle of transactions.
  for (const maxBytesPerPartition of [2 ** 20, 400]) {
    const via = await place.connect({ consumer: { maxBytesPerPartition } });
    const receiver = await place.listen(() => {}, {
      via,
      group: `${topic}.${maxBytesPerPartition}`,
    });
    await until("the end", () => receiver.bodies().includes(greeting(999)));
    assertEquals(receiver.bodies(), expected);
  }
  const sample = place.task("reject:receive", "--fixed");
  await sample.prints(/^handled Hello #999/);
  assertEquals(
    sample.matching(/^handled/).map(({ text }) => greeting(text.split("#")[1])),
    expected,
  );
});

for (
  const [client, send] of [["Java", sendFromJava], [
    "librdkafka",
    sendFromLibrdkafka,
  ]]
) {
  test(`${client}'s Snappy, LZ4 and ZSTD batches are read`, async (place) => {
    const raw = await rawKafka(place);
    await raw.create(place.topic, {}, { numPartitions: 1 });
    const expected = [];
    for (const codec of ["snappy", "lz4", "zstd"]) {
      // Several blocks, of which some compress well and some hardly at all.
      const lines = range(300).map((n) =>
        `${codec} ${n} ${
          n > 200 ? randomBytes(700).toString("base64") : "x".repeat(900)
        }`
      );
      await send(place, codec, lines);
      expected.push(...lines);
    }
    const receiver = await place.listen(() => {}, {
      group: `${place.topic}.g`,
    });
    await receiver.sees(expected.length);
    assertEquals(receiver.bodies(), expected);
  });
}

test("finished retries are trimmed, so lost offsets don't repeat them", async (place) => {
  const raw = await rawKafka(place);
  const wait = `${place.topic}.retry.200`;
  const first = await place.listen(deferOnce);
  await place.send("a", "b");
  await first.sees(4);
  await until(
    "a trim while it runs",
    async () => (await raw.size(wait)).low === 2,
  );
  await place.send("c");
  await place.fill(1);
  await place.dlq().replay();
  await first.sees(8);
  await first.stop();
  assertEquals(await raw.size(wait), { low: 4, high: 4 });

  await raw.admin.deleteGroups([place.topic]);
  const second = await place.listen();
  await second.sees(3);
  await sleep(1000);
  assertEquals(second.seen.map(({ body, attempt }) => body + attempt), [
    "a1",
    "b1",
    "c1",
  ]);
});

test("a waiting retry is never trimmed, nor skipped by fromBeginning: false", async (place) => {
  const { admin } = await rawKafka(place);
  await place.send("old");
  const more = { fromBeginning: false, delays: [3000] };
  const first = await place.listen(deferOnce, more);
  await place.send("deferred");
  await first.logs(/^deferred/);
  await first.stop();
  assertEquals(first.bodies(), ["deferred"]);

  await admin.deleteGroups([place.topic]);
  await (await place.listen(() => Promise.reject(new DontAckAction()), more))
    .stop();
  // Sent while it is stopped, to partitions on which it has read nothing.
  for (const n of range(6)) {
    await place.broker.send(place.topic, { body: `${n}` });
  }
  const third = await place.listen(() => {}, more);
  await third.sees(7);
  assertEquals(third.bodies().sort(), [...range(6).map(String), "deferred"]);
});

test("a new partition is read", async (place) => {
  const { admin, kafka } = await rawKafka(place);
  const { topic } = place;
  const receiver = await place.listen(() => {}, {
    group: `${topic}.g`,
    fromBeginning: false,
  });
  await admin.createPartitions({ topicPartitions: [{ topic, count: 4 }] });
  await until("the record", async () => {
    const producer = kafka.producer({ createPartitioner });
    await producer.connect();
    const sent = await producer.send({
      topic,
      messages: [{ partition: 3, value: greeting(1) }],
    });
    await producer.disconnect();
    return sent.length > 0;
  });
  await receiver.sees(1); // Not 5 min.
});

test("records that Kafka deleted unread are counted", async (place) => {
  const raw = await rawKafka(place);
  const { topic } = place;
  await raw.create(topic, {}, { numPartitions: 1 });
  const more = { group: `${topic}.g`, fromBeginning: false };
  const first = await place.listen(() => {}, more);
  await place.send(greeting(1));
  await first.sees(1);
  await first.stop();
  await place.send(...range(9).map((n) => greeting(n + 1)));
  await raw.admin.deleteTopicRecords({
    topic,
    partitions: [{ partition: 0, offset: "8" }],
  });

  const said = new RegExp(`^Kafka deleted 7 records of ${topic}, partition 0`);
  const second = await place.listen(() => {}, more);
  await Promise.all([second.logs(said), second.sees(2)]);
  assertEquals(second.bodies(), [9, 10].map(greeting));
});

test("the timestamp is the original's, after a retry and a replay", async (place) => {
  const receiver = await place.listen(deferMessageOnError(fail));
  const timestamp = Date.now() - 86_400_000;
  const messages = [{
    value: "a",
    timestamp: `${timestamp}`,
    headers: { OriginalTimestamp: "1" },
  }];
  await (await rawKafka(place)).producer.send({ topic: place.topic, messages });
  await receiver.logs(/^rejected/);
  assertEquals((await place.dlq().list())[0].timestamp, timestamp);
  await place.dlq().replay();
  await receiver.sees(4);
  assertEquals(
    receiver.seen.map(({ envelope }) => envelope.timestamp),
    Array(4).fill(timestamp),
  );
  assert(receiver.seen[1].at - receiver.seen[0].at >= 200);
});

for (
  const [suffix, settings, cure] of [
    ["dlq", { "cleanup.policy": "compact,delete" }, "cleanup.policy to delete"],
    ["retry.4000", { "retention.ms": "3000" }, "retention.ms to -1"],
  ]
) {
  test(`a ${suffix} topic that would lose copies stops the receiver`, async (place) => {
    const topic = `${place.topic}.${suffix}`;
    await (await rawKafka(place)).create(topic, settings);
    const said = `${topic} could lose messages: set its ${cure}`;
    await assertRejects(
      () => place.start(() => {}, { delays: [4000] }).done,
      Error,
      said,
    );
    const sample = place.task("defer:receive");
    assertEquals([await sample.exited, sample.output.includes(said)], [
      1,
      true,
    ]);
  });
}

test("a name that Kafka refuses is named, with the reason", async (place) => {
  const start = (group) => () => place.start(() => {}, { group }).done;
  const slash = await assertRejects(
    start(`${place.topic}/a`),
    Error,
    `${place.topic}/a.dlq`,
  );
  assertMatch(slash.message, /characters other than/);
  await (await rawKafka(place)).create(`${place.topic}.x_dlq`);
  const clash = await assertRejects(
    start(`${place.topic}.x`),
    Error,
    `${place.topic}.x.dlq`,
  );
  assertMatch(clash.message, /collides with .*x_dlq/);
});

test("a record that is too large fails alone", async (place) => {
  const send = (body) => place.broker.send(place.topic, { body, key: "k" });
  const results = await Promise.allSettled(
    ["a", randomBytes(2_000_000), "b"].map(send),
  );
  assertEquals(results.map(({ status }) => status[0]).join(""), "frf");
  assertMatch(
    results[1].reason.message,
    new RegExp(`in ${place.topic}: .*larger than`),
  );
  const receiver = await place.listen();
  await receiver.sees(2);
  assertEquals(receiver.bodies(), ["a", "b"]);
});
