// SPDX-License-Identifier: MIT

// Three Kafka nodes, one of which hangs or restarts under a receiver.

import { assertEquals } from "@std/assert";
import { startCluster } from "../../../../compose/harness/own-brokers.ts";
import {
  newPlace,
  range,
  sleep,
  until,
} from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { RejectMessageAction } from "../../public.ts";

let cluster;
Deno.test.beforeAll(async () => void (cluster = await startCluster()));
Deno.test.afterAll(() => cluster?.[Symbol.asyncDispose]());

/** Its groups' coordinator is node 3, which is also its first address. */
function test(name, body) {
  Deno.test(`kafka cluster: ${name}`, { timeout: 300_000 }, async () => {
    const brokers = cluster.address.brokers.toReversed();
    await using place = await newPlace("kafka", { brokers });
    const raw = await rawKafka(place);
    await coordinateFrom(3, raw);
    await body(place, raw);
  });
}

/** A leader is replaced only when it stops being a replica. */
async function coordinateFrom(node, { admin }) {
  const topic = "__consumer_offsets";
  for (
    const replicas of [[node], [
      node,
      ...range(3).filter((n) => n !== node),
    ]]
  ) {
    const partitionAssignment = [{ partition: 0, replicas }];
    await admin.alterPartitionReassignments({
      topics: [{ topic, partitionAssignment }],
    });
    await until("the move", async () => {
      const { topics } = await admin.fetchTopicMetadata({ topics: [topic] });
      const [{ leader, isr }] = topics[0].partitions;
      return leader === node && isr.length === replicas.length;
    });
  }
}

test("heartbeats follow the coordinator through a restart, so a slow handler stays alone", async (place) => {
  const done = Promise.withResolvers();
  const via = await place.connect({ consumer: { sessionTimeout: 6000 } });
  const slow = await place.listen(() => done.promise, { via, grace: 120_000 });
  place.stack.defer(done.resolve);
  await place.send("a");
  await slow.sees(1);

  await cluster.nodes[2].stop();
  const other = place.start();
  await Promise.all([cluster.nodes[2].start(), sleep(15_000)]);
  assertEquals(other.bodies(), []);
  done.resolve();
  await other.logs(/^waiting/);
  await place.send("b");
  const all = () => [...slow.bodies(), ...other.bodies()];
  await until("the next", () => all().includes("b"));
  assertEquals(all(), ["a", "b"]);
});

test("a node hangs that leads, coordinates and is the first address", async (place) => {
  const { topic, broker } = place;
  // Were its old self waited for, nothing would be handled in time.
  const via = await place.connect({ consumer: { sessionTimeout: 600_000 } });
  const states = [];
  const receiver = await place.listen(({ body }) => {
    if (body % 2) throw new RejectMessageAction();
  }, { via, concurrency: 10, onState: (state) => states.push(state) });
  const send = (n) =>
    broker.send(topic, { id: `${n}`, key: `${n}`, body: `${n}` });
  await Promise.all(range(30).map(send));
  await receiver.logs(/^rejected/, 15);

  using _ = cluster.nodes[2].hang();
  await Promise.all(range(30).map((n) => send(30 + n))); // None is refused.
  await until("every message", () => new Set(receiver.bodies()).size === 60);
  assertEquals([states[2], states.at(-1)], ["reconnecting", "receiving"]);

  await using fresh = await newPlace("kafka", place.options);
  await until("every letter", async () => {
    const letters = await fresh.broker.deadLetters({ topic }).list();
    return new Set(letters.map(({ id }) => id)).size === 30;
  });
});
