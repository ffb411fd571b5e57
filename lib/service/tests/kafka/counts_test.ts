// SPDX-License-Identifier: MIT

// What `status` counts on Kafka: the source's backlog, receivers and retries.

import { assertEquals, assertRejects } from "@std/assert";
import { range, testOn, until } from "../../../../compose/harness/place.ts";
import {
  createPartitioner,
  rawKafka,
} from "../../../../compose/harness/raw.ts";
import { DeferMessageAction, DontAckAction } from "../../public.ts";
import { named, write } from "./records.ts";

function test(name, body) {
  testOn(["kafka"], name, async (place) => {
    const raw = await rawKafka(place);
    await raw.create(place.topic, {}, { numPartitions: 1 });
    await body(place, raw);
  });
}

const sourceOf = async (place, more) => (await place.dlq(more).status()).source;

const stuckAt = (stuck) => ({ body }) => {
  if (body === stuck) throw new DontAckAction();
};

test("the backlog is a stuck record and all behind it", async (place) => {
  await write(place, place.topic, named("m", 210));
  await place.fill(1);
  assertEquals(await sourceOf(place), { backlog: 210, receivers: 0 });

  const receiver = await place.listen(stuckAt("m 11"));
  await until("the commit", async () => (await sourceOf(place)).backlog < 201);
  assertEquals(await sourceOf(place), { backlog: 200, receivers: 1 });
  await receiver.stop();
  assertEquals(await sourceOf(place), { backlog: 200, receivers: 0 });
});

test("what was settled past a stuck record is no backlog", async (place) => {
  const name = "m".repeat(2000); // Most lie beyond the records that it reads.
  await write(place, place.topic, named(name, 200), { batch: 10 });
  const receiver = await place.listen(stuckAt(`${name} 11`), {
    concurrency: 5,
    pause: 60_000,
  });
  await receiver.sees(200);
  await receiver.stop();
  assertEquals((await sourceOf(place)).backlog, 1);
  await write(place, place.topic, named("late", 7));
  assertEquals((await sourceOf(place)).backlog, 8);
});

test(
  "markers and aborted records are no backlog, but what an open transaction holds up is",
  async (place, raw) => {
    const { topic } = place;
    await place.fill(1);
    const producer = raw.kafka.producer({
      transactionalId: topic,
      idempotent: true,
      createPartitioner,
    });
    await producer.connect();
    place.stack.defer(() => producer.disconnect());
    async function begin() {
      const transaction = await producer.transaction();
      await transaction.send({ topic, messages: [{ value: "a" }] });
      return transaction;
    }
    for (const end of ["commit", "abort", "commit"]) {
      await (await begin())[end]();
    }
    await until("the markers", async () => (await raw.size(topic)).high === 6);
    assertEquals((await sourceOf(place)).backlog, 2);

    const open = await begin();
    await write(place, topic, named("behind", 3));
    assertEquals((await sourceOf(place)).backlog, 6);
    await open.abort();
  },
);

test("a source that doesn't exist has no backlog to give", async (place) => {
  await place.fill(1);
  const slip = { topic: `${place.topic}s`, group: place.topic };
  await assertRejects(() => sourceOf(place, slip), Error, "has no topic");
});

test(
  "status counts the retries that the group has not settled",
  async (place, raw) => {
    const { topic } = place;
    await raw.create(`${topic}.retry.200`, {}, { numPartitions: 1 });
    const receiver = await place.listen(({ body, attempt }) => {
      if (attempt === 1) throw new DeferMessageAction();
      if (body === "3" || body === "7") throw new DontAckAction();
    }, { concurrency: 5, pause: 60_000 });
    for (const n of range(10)) {
      await place.broker.send(topic, { body: `${n}` });
      await receiver.logs(/^deferred/, n);
    }
    await receiver.sees(20);
    await receiver.stop();
    await place.fill(4);
    await place.dlq().replay({ limit: 3 });
    const counts = async () =>
      (await place.dlq().status()).waiting.map((w) => [w.delay, w.count]);
    assertEquals(await counts(), [[0, 3], [200, 2]]);

    await raw.admin.deleteTopicRecords({
      topic: `${topic}.retry.200`,
      partitions: [{ partition: 0, offset: "5" }],
    });
    assertEquals(await counts(), [[0, 3], [200, 1]]);
    await raw.admin.deleteGroups([topic]);
    assertEquals(await counts(), [[0, 3], [200, 5]]);
  },
);
