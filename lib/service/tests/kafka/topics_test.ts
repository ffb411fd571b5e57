// SPDX-License-Identifier: MIT

// Topics that other people make and change.

import { assertEquals, assertMatch, assertRejects } from "@std/assert";
import { greeting, testOn, until } from "../../../../compose/harness/place.ts";
import {
  createPartitioner,
  rawKafka,
} from "../../../../compose/harness/raw.ts";

const test = (name, body) => testOn(["kafka"], name, body);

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
