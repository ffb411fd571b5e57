// SPDX-License-Identifier: MIT

// Transactions and compressed batches, beside Java's client and librdkafka.

import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { assertEquals } from "@std/assert";
import { seeded } from "../../../../compose/harness/fakes.ts";
import {
  greeting,
  range,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import {
  createPartitioner,
  rawKafka,
} from "../../../../compose/harness/raw.ts";
import {
  readFromJava,
  sendFromJava,
  sendFromLibrdkafka,
} from "./other-clients.ts";

const test = (name, body) => testOn(["kafka"], name, body);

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
