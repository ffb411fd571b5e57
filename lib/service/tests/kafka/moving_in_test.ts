// SPDX-License-Identifier: MIT

// A receiver takes over from plain kafkajs, which commits only the partitions
// on which it has seen a record.

import { assertEquals, assertMatch, assertRejects } from "@std/assert";
import {
  greeting,
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { copyOffsets } from "../../recipes/examples/copy-offsets.ts";

function test(name, body) {
  testOn(["kafka"], name, async (place) => body(place, await rawKafka(place)));
}

const put = ({ producer }, topic, partition, value) =>
  producer.send({ topic, messages: [{ partition, value }] });

/** Each topic has 30 old records. It handles one new one, on partition 0. */
async function oldConsumer(place, raw, groupId, topics = [place.topic]) {
  for (const topic of topics) {
    await raw.create(topic, {}, { numPartitions: 3 });
    for (const n of range(30)) await put(raw, topic, n % 3, "history");
  }
  const old = raw.kafka.consumer({ groupId, maxWaitTimeInMs: 20 });
  place.stack.defer(() => old.disconnect());
  await old.subscribe({ topics });
  const fetched = new Promise((resolve) => old.on(old.events.FETCH, resolve));
  let handled = 0;
  await old.run({ eachMessage: () => void handled++ });
  await fetched;
  for (const topic of topics) await put(raw, topic, 0, "handled");
  await until("the old consumer", () => handled === topics.length);
  return old;
}

/** What it handles, up to a last record on each partition. */
async function handledBy(receiver, raw, topic) {
  for (const partition of [0, 1, 2]) await put(raw, topic, partition, "last");
  await until(
    "the last",
    () => receiver.bodies().filter((b) => b === "last").length === 3,
  );
  await receiver.stop();
  return receiver.bodies().filter((body) => body !== "last").sort();
}

test(
  "with fromBeginning left out, an inherited group is refused, and untouched",
  async (place, raw) => {
    const { topic } = place;
    await (await oldConsumer(place, raw, topic)).disconnect();
    const state = async () => [
      await raw.admin.fetchOffsets({ groupId: topic }),
      (await raw.admin.listTopics()).filter((name) => name.startsWith(topic)),
    ];
    const before = await state();
    const { message } = await assertRejects(() => place.start().done, Error);
    assertMatch(
      message,
      /have records: 1, 2\. Pass fromBeginning: true .* fromBeginning: false/,
    );
    assertEquals(await state(), before);

    const receiver = await place.listen(() => {}, { fromBeginning: true });
    assertEquals(
      await handledBy(receiver, raw, topic),
      Array(20).fill("history"),
    );
  },
);

test(
  "with fromBeginning: false, it waits for the old consumers and runs no history",
  async (place, raw) => {
    const { topic } = place;
    const old = await oldConsumer(place, raw, topic);
    const receiver = place.start(() => {}, { fromBeginning: false });
    await receiver.logs(/has members: stop its old consumers/);
    await old.disconnect();
    await receiver.logs(/^waiting/);
    assertEquals(await handledBy(receiver, raw, topic), []);
  },
);

test(
  "an inherited group with nothing in doubt needs no option",
  async (place, raw) => {
    const { topic } = place;
    await raw.create(topic, {}, { numPartitions: 3 });
    for (const value of ["handled", "next"]) await put(raw, topic, 0, value);
    const partitions = [{ partition: 0, offset: "1" }];
    await raw.admin.setOffsets({ groupId: topic, topic, partitions });
    assertEquals(await handledBy(await place.listen(), raw, topic), ["next"]);
  },
);

for (const owner of ["ours", "a sample's"]) {
  for (const fromBeginning of [undefined, false]) {
    test(
      `a partition added under a group of ${owner} is read whole, with fromBeginning ${fromBeginning}`,
      async (place, raw) => {
        const { topic } = place;
        await raw.create(topic, {}, { numPartitions: 2 });
        await put(raw, topic, 0, greeting(1));
        const first = owner === "ours"
          ? place.start()
          : place.script("reject:receive");
        await (first.sees?.(1) ?? first.prints(/Hello #1/));
        await first.stop();
        await raw.admin.createPartitions({
          topicPartitions: [{ topic, count: 3 }],
        });
        await until(
          "the partition",
          async () =>
            (await raw.admin.fetchTopicOffsets(topic).catch(() => []))
              .length === 3,
        );
        const later = await rawKafka(place);
        for (const partition of [1, 2]) {
          await put(later, topic, partition, "new");
        }
        const receiver = await place.listen(() => {}, { fromBeginning });
        assertEquals(await handledBy(receiver, later, topic), ["new", "new"]);
      },
    );
  }
}

test(
  "the manual's steps run no history, and skip nothing that came in the switch",
  async (place, raw) => {
    const topics = [`${place.topic}.orders`, `${place.topic}.refunds`];
    const from = `${place.topic}.old`;
    const old = await oldConsumer(place, raw, from, topics);
    const ranAt = new Date();
    await sleep(2);
    const copy = (move) =>
      copyOffsets(raw.admin, { from, to: from, ranAt, ...move });
    await assertRejects(
      () => copy({ topic: topics[0] }),
      Error,
      "is still running",
    );
    await old.disconnect();
    await assertRejects(
      () => copy({ topic: topics[0], from: `${from}x`, to: `${from}y` }),
      Error,
      "there is no group",
    );

    // One topic keeps the group's name, and the other gets a group of its own.
    for (const [topic, to] of [[topics[0], from], [topics[1], `${from}.2`]]) {
      for (const partition of [0, 1]) {
        await put(raw, topic, partition, "switch");
      }
      for (const expected of [["switch", "switch"], []]) { // Then a redeploy.
        await copy({ topic, to });
        const receiver = await place.listen(() => {}, { topic, group: to });
        assertEquals(await handledBy(receiver, raw, topic), expected);
      }
    }
  },
);
