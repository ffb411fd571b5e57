// SPDX-License-Identifier: MIT

// Several handlers at once.

import { assert, assertEquals, assertRejects } from "@std/assert";
import { DeferMessageAction, DontAckAction } from "../public.ts";
import { inOrder } from "../recipes/in-order.ts";
import { memoryLog, seeded, text } from "../../../compose/harness/fakes.ts";
import {
  BROKERS,
  range,
  sleep,
  testOn,
  until,
} from "../../../compose/harness/place.ts";
import { rawKafka, rawRabbit } from "../../../compose/harness/raw.ts";

/** A body is its key, a dot and a number. With "" for a key, it has none. */
const sendAll = ({ broker, topic }, bodies) =>
  Promise.all(
    bodies.map((body) =>
      broker.send(topic, { body, key: body.split(".")[0] || undefined })
    ),
  );

async function onePartition(place) {
  const raw = await rawKafka(place);
  await raw.create(place.topic, {}, { numPartitions: 1 });
  return async () => {
    const [{ partitions }] = await raw.admin.fetchOffsets({
      groupId: place.topic,
      topics: [place.topic],
    });
    return +partitions[0].offset;
  };
}

testOn(
  BROKERS,
  "as many run as allowed, and a stop waits for them",
  async (place) => {
    if (place.transport === "kafka") await onePartition(place);
    await sendAll(place, range(100).map((n) => `${n % 2 ? n : ""}.${n}`));
    const gate = Promise.withResolvers();
    const first = await place.listen(() => gate.promise, { concurrency: 30 });
    await first.sees(30);
    await sleep(300);
    assertEquals(first.seen.length, 30);
    if (place.transport === "rabbitmq") { // The prefetch has followed.
      const queue = await (await rawRabbit(place)).checkQueue(place.topic);
      assertEquals(queue.messageCount, 40);
    }
    const stopping = first.stop().then(() => "stopped");
    assertEquals(await Promise.race([stopping, sleep(300)]), undefined);
    gate.resolve();
    await stopping;
    const second = await place.listen(() => {}, { concurrency: 30 });
    await second.sees(70);
    await sleep(300);
    const all = [...first.bodies(), ...second.bodies()];
    assertEquals([all.length, new Set(all).size], [100, 100]);
  },
);

testOn(
  BROKERS,
  "an unwrapped error waits for the other handlers",
  async (place) => {
    await sendAll(place, ["a.1", "b.1", "c.1"]);
    const [all, finished] = [Promise.withResolvers(), []];
    const first = place.start(async ({ body, signal }) => {
      if (first.seen.length === 3) all.resolve();
      await all.promise;
      if (body === "b.1") throw new Error("nobody caught this");
      await sleep(300);
      finished.push(signal.aborted);
    }, { concurrency: 3 });
    await assertRejects(() => first.done, Error, "nobody caught this");
    assertEquals(finished, [false, false]); // They had their grace.
    const second = await place.listen();
    await second.sees(1);
    await sleep(300);
    assertEquals(second.bodies(), ["b.1"]);
  },
);

testOn(
  ["kafka"],
  "a don't-ack holds its key, and the offset",
  async (place) => {
    const committed = await onePartition(place);
    const others = range(3000).map((n) => `k${n % 40}.${n}`);
    await sendAll(place, ["a.1", "stuck.1", ...others, "stuck.2"]);
    const first = await place.listen(({ body }) => {
      if (body === "stuck.1") throw new DontAckAction();
    }, { concurrency: 8 });
    await until("the others", () => first.bodies().includes("k0.3000"));
    await first.logs(/^not acked/, 3);
    await first.stop();
    assert(!first.bodies().includes("stuck.2"));
    assertEquals(await committed(), 1);

    // What was settled past the offset doesn't run again.
    const second = await place.listen(() => {}, { concurrency: 8 });
    await second.sees(2);
    await until("the commit", async () => await committed() === 3003);
    assertEquals(second.bodies(), ["stuck.1", "stuck.2"]);
  },
);

testOn(
  ["kafka"],
  "a held key's backlog is fetched only so far",
  async (place) => {
    const committed = await onePartition(place);
    await sendAll(place, [...range(10_000).map((n) => `stuck.${n}`), "free.1"]);
    let stuck = true;
    const receiver = await place.listen(() => {
      if (stuck) throw new DontAckAction();
    }, { concurrency: 8 });
    await receiver.sees(15);
    assertEquals(new Set(receiver.bodies()), new Set(["stuck.1"]));
    stuck = false;
    await until("the rest", async () => await committed() === 10_001);
  },
);

testOn(
  ["kafka"],
  "a rebalance waits for running handlers",
  async (place) => {
    const bodies = range(60).map((n) => `${n}.1`);
    await sendAll(place, bodies);
    const slow = () => sleep(8000); // Longer than the session timeout.
    const first = await place.listen(slow, { concurrency: 50 });
    await first.sees(50);
    const second = await place.listen(() => {}, { via: await place.connect() });
    assert(Date.now() - first.seen[0].at >= 7990);
    const all = () => [...first.bodies(), ...second.bodies()];
    await until("the rest", () => all().length >= 60);
    await sleep(500);
    assertEquals(all().sort(), bodies.sort());
  },
);

for (const concurrency of [1, 50]) {
  testOn(
    BROKERS,
    `seeded fates and restarts, ${concurrency} at once`,
    async (place) => {
      const random = seeded(Number(Deno.env.get("SEED") ?? 1));
      const bodies = range(600).map((n) =>
        `k${Math.floor(random() * 70)}.${n}`
      );
      await sendAll(place, bodies);
      const [busy, clashes, left, handled] = [new Set(), [], [], []];
      async function handler({ body }) {
        const [key] = body.split(".");
        if (busy.has(key)) clashes.push(body);
        busy.add(key);
        await sleep(random() * 4);
        busy.delete(key);
        const roll = random();
        if (roll < 0.05) throw new DontAckAction();
        left.push(body);
        if (roll < 0.15) throw new DeferMessageAction();
        handled.push(body);
      }
      const more = { concurrency, pause: 5, delays: Array(9).fill(30) };
      for (const upTo of [150, 300, 600]) {
        const receiver = await place.listen(handler, more);
        await until(`${upTo} handled`, () => new Set(handled).size >= upTo);
        await receiver.stop();
      }
      assertEquals(new Set(handled), new Set(bodies));
      if (place.transport === "rabbitmq") return; // It has no keys.
      assertEquals([clashes, handled.length], [[], 600]);
      const byKey = (list) =>
        Object.groupBy(list, (body) => body.split(".")[0]);
      assertEquals(byKey(new Set(left)), byKey(bodies));
    },
  );
}

testOn(
  BROKERS,
  "in-order keeps each key's order at 50 at once",
  async (place) => {
    const random = seeded(2);
    const bodies = range(400).map((n) => `${n % 9}.${n}`);
    await sendAll(place, bodies);
    const handled = [];
    const handler = inOrder(async ({ body }) => {
      await sleep(random() * 3);
      if (random() < 0.03) throw new DontAckAction();
      if (random() < 0.05) throw new Error("boom");
      handled.push(body);
    }, {
      path: ":memory:",
      key: ({ body }) => body[0],
      parse: text,
      retryEvery: 20,
      maxParked: 30,
      log: memoryLog(),
    });
    place.stack.defer(handler.close);
    await place.listen(handler, { concurrency: 50, pause: 5 });
    await until("all", () => handled.length >= 400);
    const byKey = (list) => Object.groupBy(list, (body) => body[0]);
    assertEquals(byKey(handled), byKey(bodies));
  },
);

testOn(
  ["rabbitmq"],
  "one at a time, a don't-ack keeps its place under any prefetch",
  async (place) => {
    await place.send(...range(5));
    const receiver = await place.listen(({ body, attempt }) => {
      if (body === "1" && attempt < 3) throw new DontAckAction();
    }, { via: await place.connect({ prefetch: 10 }) });
    await receiver.sees(7);
    assertEquals(receiver.bodies().map(Number), [1, 1, 1, 2, 3, 4, 5]);
  },
);
