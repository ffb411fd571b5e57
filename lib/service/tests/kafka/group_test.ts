// SPDX-License-Identifier: MIT

// Who joins a consumer group, and who leaves it.

import { assertEquals, assertMatch, assertRejects } from "@std/assert";
import kafkajs from "kafkajs";
import { range, testOn, until } from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { members } from "./records.ts";

const test = (name, body) => testOn(["kafka"], name, body);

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

test("the group flows while close() waits for a hung handler", async (place) => {
  const [via, hung] = [await place.connect(), Promise.withResolvers()];
  const old = await place.listen(() => hung.promise, { via, grace: 200 });
  place.stack.defer(hung.resolve);
  await place.send("a", "b");
  await old.sees(1);
  let closed = false;
  const closing = via.close().then(() => closed = true);
  const replacement = await place.listen();
  await replacement.sees(2);
  assertEquals([replacement.bodies(), closed], [["a", "b"], false]);
  const { admin } = await rawKafka(place);
  assertEquals((await members(admin, place.topic)).length, 1);
  hung.resolve();
  await closing;
  assertEquals(old.bodies(), ["a"]);
});
