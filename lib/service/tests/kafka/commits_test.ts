// SPDX-License-Identifier: MIT

// What a receiver commits, and what it makes of the commits that it finds.

import { assert, assertEquals } from "@std/assert";
import kafkajs from "kafkajs";
import {
  fail,
  range,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { DontAckAction, rejectMessageOnError } from "../../public.ts";
import { proxied } from "./proxy.ts";
import { named, write, writeBatch } from "./records.ts";

const test = (name, body) => testOn(["kafka"], name, body);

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

test("a reset to the latest, which commits -1, runs no history", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic, {}, { numPartitions: 1 });
  await write(place, topic, named("old", 5));
  const more = { fromBeginning: false };
  await raw.admin.resetOffsets({ groupId: topic, topic, earliest: false });
  const first = await place.listen(() => {}, more);
  await first.stop();
  await place.send("while it was stopped");
  const second = await place.listen(() => {}, more);
  await second.sees(1);
  await second.stop();
  assertEquals([first.bodies(), second.bodies()], [[], [
    "while it was stopped",
  ]]);

  await raw.admin.resetOffsets({ groupId: topic, topic, earliest: true });
  await (await place.listen(() => {}, more)).sees(6);
});

test("behind a stuck key, a clean restart repeats nothing", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic, {}, { numPartitions: 1 });
  const all = range(30_000);
  const isStuck = (n) => n % 20 === 0;
  const messages = all
    .map((n) => ({ key: isStuck(n) ? "stuck" : `${n % 100}`, value: `${n}` }));
  await writeBatch(place, topic, messages);
  const handled = [];
  const first = await place.listen(({ body }) => {
    if (isStuck(body)) throw new DontAckAction();
    handled.push(+body);
  }, { concurrency: 10 });
  await first.sees(10_000);
  await first.logs(/^not acked/, 5); // By now it has gone as far as it will.
  await first.stop();
  await place.listen(({ body }) => handled.push(+body), { concurrency: 10 });
  await until("the rest", () => new Set(handled).size === all.length);
  assertEquals(handled.length, all.length);
});

test("while Kafka refuses commits, the log says so, and no handler starts", async (place) => {
  const [OFFSET_COMMIT, INVALID_COMMIT_OFFSET_SIZE] = [8, 28];
  const { proxy, via } = await proxied(place);
  const receiver = await place.listen(() => {}, { via });
  let commitId;
  proxy.onRequest = (request) => {
    if (request.readInt16BE(4) !== OFFSET_COMMIT) return;
    commitId = request.readInt32BE(8);
  };
  proxy.onAnswer = (answer) => {
    if (answer.readInt32BE(4) !== commitId) return;
    answer.writeInt16BE(INVALID_COMMIT_OFFSET_SIZE, answer.length - 2);
    commitId = undefined;
  };
  await place.send("a");
  const said = /^reconnecting.*size is not valid \(OffsetCommit on /;
  await receiver.logs(said);
  await place.send("b");
  await receiver.logs(said, 2);
  assertEquals(receiver.bodies(), ["a"]);
  proxy.onAnswer = () => {};
  await receiver.sees(2);
  assertEquals(receiver.bodies(), ["a", "b"]);
});

test("records that are deleted ahead of a paused partition are counted", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic, {}, { numPartitions: 1 });
  await writeBatch(
    place,
    topic,
    named("held", 1500).map((value) => ({ value })),
  );
  let stuck = true;
  const receiver = await place.listen(() => {
    if (stuck) throw new DontAckAction();
  });
  await receiver.logs(/^not acked/, 2);
  await write(place, topic, named("later", 10));
  await raw.size(topic); // kafkajs deletes only from a topic that it knows.
  const partitions = [{ partition: 0, offset: "1508" }];
  await raw.admin.deleteTopicRecords({ topic, partitions });
  stuck = false;
  await until("the last", () => receiver.bodies().includes("later 10"));
  assertEquals(receiver.bodies().slice(-2), ["later 9", "later 10"]);
  const lost = 1510 - new Set(receiver.bodies()).size;
  await receiver.logs(RegExp(`^Kafka deleted ${lost} records`));
});
