// SPDX-License-Identifier: MIT

// A DLQ on three RabbitMQ nodes, one of which crashes.

import { assertEquals, assertRejects } from "@std/assert";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import { startRabbitMqCluster } from "../../../../compose/harness/own-brokers.ts";
import { newPlace, range, until } from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";
import { addLetters, countsOf, startWatch } from "./tools.ts";

const QUORUM = { "x-queue-type": "quorum" };
const ON_ONE_NODE = { ...QUORUM, "x-quorum-initial-group-size": 1 };

Deno.test("rabbitmq: when a node crashes", async (t) => {
  await using cluster = await startRabbitMqCluster();
  const [first, , last] = cluster.nodes;
  await using stack = new AsyncDisposableStack();
  const placeOn = async (node) =>
    stack.use(await newPlace("rabbitmq", node.address));
  const onLast = await rawRabbit(await placeOn(last));

  /** A topic, one of whose queues lives on the last node alone. */
  async function withLoneQueue(suffix) {
    const place = await placeOn(first);
    await onLast.assertQueue(place.topic + suffix, { arguments: ON_ONE_NODE });
    await addLetters(place, 3);
    return place;
  }
  const dlqLost = await withLoneQueue(".dlq");
  const sourceLost = await withLoneQueue("");
  const waitLost = await withLoneQueue(".retry.1000");

  /** Its DLQ has more letters than a watch asks for at once. */
  async function watchedOnLast() {
    const place = await placeOn(first);
    await addLetters(place, 2100);
    const watch = startWatch(place, await place.connect(last.address));
    await watch.shows(2100);
    await addLetters(place, 1, 2101);
    await watch.shows(2101);
    return place;
  }
  const [unread, read] = await Promise.all(range(2).map(watchedOnLast));
  const moving = await placeOn(first);
  await addLetters(moving, 3);
  const url = [last.address.url, first.address.url];
  const moved = startWatch(moving, await moving.connect({ url }));
  await moved.shows(3);
  await last.kill();

  await t.step("a queue with no leader is not counted as empty", async () => {
    const noLeader = (queue, call) =>
      assertRejects(call, Error, `can't count ${queue}, as it has no leader`);
    for (const verb of ["status", "list", "replay", "purge"]) {
      await noLeader(`${dlqLost.topic}.dlq`, () => dlqLost.dlq()[verb]());
    }
    assertEquals("letters" in await countsOf(dlqLost), false);
    await noLeader(sourceLost.topic, () => countsOf(sourceLost));
    await noLeader(`${waitLost.topic}.retry.1000`, () => countsOf(waitLost));
  });

  await t.step("its watch is overlooked, but no other reader", async () => {
    const channel = await rawRabbit(read);
    for (const { topic } of [unread, read]) {
      const count = () => channel.checkQueue(`${topic}.dlq`);
      await until("a leader", async () => (await count()).consumerCount > 0);
    }
    await channel.consume(`${read.topic}.dlq`, () => {});
    const log = memoryLog();
    const [letters] = await Promise.all([
      unread.dlq({ log }).list(),
      assertRejects(() => read.dlq().list(), Error, "another reader holds"),
    ]);
    assertEquals(letters.map(({ id }) => +id), range(2101));
    assertEquals(log.lines, [
      `${unread.topic}.dlq.lock is on a node that is down: waiting 5 s`,
    ]);
  });

  await t.step("a watch that has lost its lock makes way", async () => {
    await moved.shows(6); // From the top, on another node.
    assertEquals((await moving.dlq({ delays: [] }).counts()).letters, 3);
    assertEquals(await moving.dlq().replay({ id: "2" }), 1);
    await addLetters(moving, 1, 4);
    await until("the new letter", () => moved.shown.includes(4));
  });
});
