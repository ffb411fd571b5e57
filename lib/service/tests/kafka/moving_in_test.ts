// SPDX-License-Identifier: MIT

// A receiver takes over from plain kafkajs, which commits only the partitions
// on which it has seen a record.

import { Buffer } from "node:buffer";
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
import { within } from "../../transport/session.ts";
import { proxied } from "./proxy.ts";
import { members } from "./records.ts";

function test(name, body) {
  testOn(["kafka"], name, async (place) => body(place, await rawKafka(place)));
}

const put = ({ producer }, topic, partition, value) =>
  producer.send({ topic, messages: [{ partition, value }] });

/** Each topic has 30 old records. It handles one new one, on partition 0. */
async function oldConsumer(place, raw, groupId, topics = [place.topic]) {
  const { old, handled } = await idleConsumer(place, raw, groupId, topics);
  for (const topic of topics) await put(raw, topic, 0, "handled");
  await until("the old consumer", () => handled.length === topics.length);
  return old;
}

/** It has seen no record, and so has no commit at all. */
async function idleConsumer(place, raw, groupId, topics = [place.topic]) {
  for (const topic of topics) {
    await raw.create(topic, {}, { numPartitions: 3 });
    for (const n of range(30)) await put(raw, topic, n % 3, "history");
  }
  const old = raw.kafka.consumer({ groupId, maxWaitTimeInMs: 20 });
  place.stack.defer(() => old.disconnect());
  await old.subscribe({ topics });
  const fetched = new Promise((resolve) => old.on(old.events.FETCH, resolve));
  const handled = [];
  await old.run({ eachMessage: ({ message }) => void handled.push(message) });
  await fetched;
  return { old, handled };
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

const refusal = async (place) =>
  (await assertRejects(() => within(60_000, place.start().done), Error))
    .message;

test("so is one that has no commit at all", async (place, raw) => {
  await (await idleConsumer(place, raw, place.topic)).old.disconnect();
  assertMatch(await refusal(place), /have records: 0, 1, 2\./);
});

test(
  "so is one whose retry topic was made beforehand, running or not",
  async (place, raw) => {
    const { topic } = place;
    const old = await oldConsumer(place, raw, topic);
    await raw.create(`${topic}.retry.0`);
    assertMatch(await refusal(place), /have records: 1, 2\./);
    await old.disconnect();
    assertMatch(await refusal(place), /have records: 1, 2\./);
    const receiver = await place.listen(() => {}, { fromBeginning: false });
    assertEquals(await handledBy(receiver, raw, topic), []);
  },
);

test("eight receivers that start together on a new group are let in", async (place) => {
  await place.send(...range(10));
  const fleet = await Promise.all(
    range(8).map(async (n) => {
      const via = await place.connect();
      await sleep(20 * n); // So that some look at the group as others join it.
      return await place.listen(() => {}, { via });
    }),
  );
  const handled = () => new Set(fleet.flatMap((each) => each.bodies()));
  await until("every record", () => handled().size === 10);
  await Promise.all(fleet.map((each) => each.stop()));
});

test(
  "so is one whose first start ended before it had any partition",
  async (place, raw) => {
    const SYNC_GROUP = 14;
    await place.send("a");
    const { proxy, via } = await proxied(place);
    proxy.onRequest = (request) => {
      if (request.readInt16BE(4) !== SYNC_GROUP) return;
      proxy.stalled = true;
      return Buffer.of();
    };
    place.start(() => {}, { via });
    await until("the join", () => proxy.stalled);
    await via.close();
    await until(
      "an empty group",
      async () => (await members(raw.admin, place.topic)).length === 0,
    );
    await (await place.listen()).sees(1);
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
    await receiver.logs(
      /^skipped 20 records of \S+, as fromBeginning is false/,
    );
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

for (const fromBeginning of [undefined, false]) {
  test(
    `a partition added under a group of ours is read whole, with fromBeginning ${fromBeginning}`,
    async (place, raw) => {
      const { topic } = place;
      await raw.create(topic, {}, { numPartitions: 2 });
      await (await place.listen()).stop();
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
      for (const partition of [1, 2]) await put(later, topic, partition, "new");
      const receiver = await place.listen(() => {}, { fromBeginning });
      assertEquals(await handledBy(receiver, later, topic), ["new", "new"]);
    },
  );
}

test(
  "a sample's group is inherited once the sample has stopped",
  async (place, raw) => {
    const { topic } = place;
    await raw.create(topic, {}, { numPartitions: 3 });
    await put(raw, topic, 0, greeting(1));
    const sample = place.script("reject:receive");
    await sample.prints(/Hello #1/);
    await sample.stop();
    await put(raw, topic, 1, "new");
    assertMatch(await refusal(place), /have records: 1\./);
    const receiver = await place.listen(() => {}, { fromBeginning: true });
    assertEquals(await handledBy(receiver, raw, topic), ["new"]);
  },
);

test(
  "the manual's steps run no history, and skip nothing that came in the switch",
  async (place, raw) => {
    const topics = [`${place.topic}.orders`, `${place.topic}.refunds`];
    const from = `${place.topic}.old`;
    const old = await oldConsumer(place, raw, from, topics);
    const ends = {};
    for (const topic of topics) {
      ends[topic] = await raw.admin.fetchTopicOffsets(topic);
    }
    const copy = (topic, to) =>
      copyOffsets(raw.admin, { topic, from, to, ends: ends[topic] });
    await assertRejects(() => copy(topics[0], from), Error, "is still running");
    await old.disconnect();

    // One topic keeps the group's name, and the other gets a group of its own.
    for (const [topic, to] of [[topics[0], from], [topics[1], `${from}.2`]]) {
      const timestamp = `${Date.now() - 600_000}`; // As from a slow clock.
      const messages = [0, 1]
        .map((partition) => ({ partition, timestamp, value: "switch" }));
      await raw.producer.send({ topic, messages });
      for (const expected of [["switch", "switch"], []]) { // Then a redeploy.
        await copy(topic, to);
        const receiver = await place.listen(() => {}, { topic, group: to });
        assertEquals(await handledBy(receiver, raw, topic), expected);
      }
    }
  },
);

test(
  "they work for a group that Kafka has forgotten, and say if nothing was stored",
  async (place, raw) => {
    const { topic } = place;
    const { old } = await idleConsumer(place, raw, topic);
    const ends = await raw.admin.fetchTopicOffsets(topic);
    await old.disconnect();
    await raw.admin.deleteGroups([topic]);
    await put(raw, topic, 1, "switch");
    const move = { topic, from: topic, to: topic, ends };
    const forgetful = { ...raw.admin, setOffsets: () => Promise.resolve() };
    await assertRejects(
      () => copyOffsets(forgetful, move),
      Error,
      "did not get its offsets",
    );
    await copyOffsets(raw.admin, move);
    assertEquals(await handledBy(await place.listen(), raw, topic), ["switch"]);
  },
);

test("they keep a rewind to the earliest", async (place, raw) => {
  const { topic } = place;
  const from = `${topic}.old`;
  await (await idleConsumer(place, raw, from)).old.disconnect();
  const ends = await raw.admin.fetchTopicOffsets(topic);
  await raw.admin.resetOffsets({ groupId: from, topic, earliest: true });
  await copyOffsets(raw.admin, { topic, from, to: topic, ends });
  assertEquals((await handledBy(await place.listen(), raw, topic)).length, 30);
});

test("an inherited group is refused in a rebalance too", async (place, raw) => {
  const { topic } = place;
  await raw.create(topic, {}, { numPartitions: 3 });
  await raw.create(`${topic}.retry.0`);
  await put(raw, topic, 0, "history");
  async function join() {
    // It takes this long to hear that the next one has come.
    const old = raw.kafka.consumer({ groupId: topic, heartbeatInterval: 5000 });
    place.stack.defer(() => old.disconnect());
    await old.subscribe({ topic });
    await old.run({ eachMessage: () => {} });
  }
  await join();
  const joining = join();
  await until("a rebalance", async () => {
    const { groups } = await raw.admin.describeGroups([topic]);
    return groups[0].members.length === 2;
  });
  assertMatch(await refusal(place), /have records: 0\./);
  await joining;
});
