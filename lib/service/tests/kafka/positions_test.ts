// SPDX-License-Identifier: MIT

// Offsets, and what was settled, must not outlive the log that they were about.

import { assertEquals, assertRejects } from "@std/assert";
import kafkajs from "kafkajs";
import { DontAckAction } from "../../public.ts";
import { memoryLog, text } from "../../../../compose/harness/fakes.ts";
import { testOn, until } from "../../../../compose/harness/place.ts";
import { commit, commitOf, named, remake, write } from "./records.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";

function test(name, body) {
  testOn(["kafka"], name, async (place) => {
    const raw = await rawKafka(place);
    await raw.create(place.topic, {}, { numPartitions: 1 });
    await body(place, raw);
  });
}

const fresh = (receiver) => receiver.bodies().filter((b) => /^new/.test(b));

for (const count of [5000, 1200, 10]) {
  test(`a paused source is made again with ${count} records`, async (place) => {
    const { topic } = place;
    let stuck = true;
    const receiver = await place.listen(({ body }) => {
      if (stuck && body.startsWith("old")) throw new DontAckAction();
    }, {
      fromBeginning: false,
      // So that it doesn't look at the topic while that is missing.
      via: await place.connect({ consumer: { metadataMaxAge: 600_000 } }),
    });
    await write(place, topic, named("old", 1200), { batch: 1200 });
    await receiver.logs(/^not acked/, 2);
    await remake(place, topic, named("new", count));
    stuck = false;
    await until("the new records", () => fresh(receiver).length >= count);
    assertEquals(fresh(receiver), named("new", count));
    await receiver.logs(/is no longer the log that the group was reading/);
  });
}

test("a commit about an earlier log is not believed", async (place, raw) => {
  const { topic } = place;
  await write(place, topic, named("old", 30));
  const first = await place.listen(({ body }) => {
    if (body === "old 11") throw new DontAckAction();
  }, { concurrency: 5, pause: 60_000 });
  await first.sees(30);
  await first.stop();
  const { offset, metadata } = await commitOf(raw, topic, topic);
  assertEquals([offset, metadata.split(";")[0]], ["10", "settled:1,19"]);

  await remake(place, topic, named("new", 50));
  await commit(raw, topic, topic, offset, metadata); // As a late member would.
  const second = await place.listen();
  await second.sees(50);
  assertEquals(second.bodies(), named("new", 50));
});

test(
  "version 0.2's commits count, unless the log is too short",
  async (place, raw) => {
    const { topic } = place;
    await write(place, topic, named("new", 20));
    for (
      const [metadata, expected] of [
        ["settled:1,12", ["new 6", "new 19", "new 20"]],
        ["settled:1,999", named("new", 20)],
      ]
    ) {
      await commit(raw, topic, topic, 5, metadata);
      const receiver = await place.listen();
      await receiver.sees(expected.length);
      await receiver.stop();
      assertEquals(receiver.bodies(), expected);
    }
  },
);

test(
  "a stale commit neither trims a retry topic nor counts in status",
  async (place, raw) => {
    const { topic } = place;
    const wait = `${topic}.retry.0`;
    const first = await place.listen();
    await write(place, wait, named("old", 5));
    await first.sees(5);
    await first.stop();
    const { offset, metadata } = await commitOf(raw, topic, wait);

    await remake(place, wait, named("new", 8));
    await commit(raw, topic, wait, offset, metadata);
    assertEquals((await place.dlq().status()).waiting[0], {
      delay: 0,
      count: 8,
    });
    // This receiver is given no partition, so it leaves that commit as it is.
    const idle = (context) => ({
      ...kafkajs.PartitionAssigners.roundRobin(context),
      assign: () => Promise.resolve([]),
    });
    const via = await place.connect({
      consumer: { partitionAssigners: [idle] },
    });
    await (await place.listen(() => {}, { via })).stop();
    assertEquals(await raw.size(wait), { low: 0, high: 8 });
  },
);

test("a watch shows all of a DLQ that is made again", async (place, raw) => {
  const dlq = `${place.topic}.dlq`;
  await raw.create(dlq, {}, { numPartitions: 1 });
  await write(place, dlq, named("old", 3));
  const shown = [];
  const via = await place.connect();
  const watching = via.deadLetters({ topic: place.topic, log: memoryLog() })
    .watch(({ body }) => shown.push(text(body)), {
      async where({ body }) {
        if (text(body) === "old 3") await remake(place, dlq, named("new", 5));
        return true;
      },
    });
  await until("the new letters", () => shown.length >= 8);
  await via.close();
  await watching;
  assertEquals(shown, [...named("old", 3), ...named("new", 5)]);
});

test(
  "a purge takes nothing from a DLQ that is made again meanwhile",
  async (place, raw) => {
    const dlq = `${place.topic}.dlq`;
    await raw.create(dlq, {}, { numPartitions: 1 });
    await write(place, dlq, named("old", 3));
    await place.dlq().purge({
      async where({ body }) {
        if (text(body) === "old 3") await remake(place, dlq, named("new", 5));
        return true;
      },
    });
    const left = (await place.dlq().list()).map(({ body }) => text(body));
    assertEquals(left, named("new", 5));
  },
);

test("a list doesn't join halves of two DLQs", async (place, raw) => {
  const dlq = `${place.topic}.dlq`;
  const large = (name) => named(name.repeat(100_000), 4);
  await raw.create(dlq, {}, { numPartitions: 1 });
  await write(place, dlq, large("old"), { batch: 1 });
  let remade;
  const where = () => remade ??= remake(place, dlq, named("new", 9));
  await assertRejects(
    () => place.dlq().list({ where }),
    Error,
    "changed while it was being read",
  );
});
