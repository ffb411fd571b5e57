// SPDX-License-Identifier: MIT

// Every transport: letters by time and by ids, a paced replay, and the counts.

import { assert, assertEquals, assertRejects } from "@std/assert";
import { memoryLog } from "../../../compose/harness/fakes.ts";
import {
  BROKERS,
  range,
  sleep,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";
import { DELETE } from "../../../compose/harness/sabotage.ts";

const ids = (letters) => letters.map(({ id }) => id).sort();

testOn(TRANSPORTS, "since and until pick letters by time", async (place) => {
  const at = (clock) => `2026-03-02T${clock}Z`;
  const fill = (count, RejectionTimestamp) =>
    place.fill(count, { RejectionTimestamp });
  await fill(1, at("13:59:59.999"));
  await fill(2, at("14:00:00.000"));
  await fill(4, at("14:10:00.000"));
  await fill(8, new Date(Date.now() - 60_000).toISOString());
  await fill(16, undefined);
  await fill(32, "never");
  const dlq = place.dlq();
  const count = async (only) => (await dlq.status(only)).letters;
  assertEquals(await count({ since: at("14:00") }), 14);
  assertEquals(await count({ until: new Date(at("14:00")) }), 3);
  assertEquals(await count({ since: "90m" }), 8);
  assertEquals(await count({ until: "90m", id: "1" }), 3);

  const { first, last } = (await dlq.status({ until: "1h" })).groups[0];
  assertEquals((await dlq.list({ since: first, until: last })).length, 7);
  assertEquals(await dlq.replay({ since: at("14:00"), until: at("14:10") }), 6);
  assertEquals(await dlq.purge({ since: "2000-01-01" }), 9);
  assertEquals((await dlq.counts()).letters, 48);
});

testOn(
  TRANSPORTS,
  "several ids: one that is missing is named",
  async (place) => {
    await place.fill(6);
    const dlq = place.dlq();
    assertEquals(ids(await dlq.list({ id: ["2", "5"] })), ["2", "5"]);
    assertEquals(await dlq.replay({ id: ["2", "5", "2"] }), 2);
    assertEquals(await dlq.purge({ id: ["1", "3", "4"], limit: 1 }), 1);
    await assertRejects(
      () => dlq.purge({ id: ["6", "2", "x"] }),
      Error,
      "has the id 2 or x: 1 of 3 matched",
    );
    assertEquals((await dlq.list()).length, 2);
  },
);

for (
  const [kind, filter] of [["all", {}], ["some", { where: ({ id }) => id % 2 }]]
) {
  testOn(TRANSPORTS, `a replay of ${kind} keeps to its rate`, async (place) => {
    const count = filter.where ? 30 : 60;
    await place.fill(60);
    const arrivals = [];
    const receiver = await place.listen(() =>
      void arrivals.push(performance.now())
    );
    const start = performance.now();
    assertEquals(await place.dlq().replay({ ...filter, rate: 20 }), count);
    await receiver.sees(count);
    // A busy machine can make a letter late, but never early.
    arrivals.forEach((at, n) =>
      assert(at - start >= n * 50 - 5, `letter ${n}`)
    );
    assertEquals(new Set(receiver.bodies()).size, count);
  });

  testOn(
    TRANSPORTS,
    `a slow replay of ${kind} stops, and repeats nothing`,
    async (place) => {
      const all = await place.fill(300);
      const receiver = await place.listen();
      const [stop, log] = [new AbortController(), memoryLog()];
      const slow = place.dlq({ signal: stop.signal, log }).replay({
        ...filter,
        rate: 1,
      });
      await until(
        "progress",
        () => log.lines.some((l) => /^\d+ replayed so far/.test(l)),
      );
      const { letters } = await place.dlq().counts();
      assert(
        letters < 300 && letters >= 298 - receiver.seen.length,
        `${letters}`,
      );

      const before = receiver.seen.length;
      stop.abort();
      const count = await slow;
      assert(count <= before + 3, `${count} after ${before}`);
      assertEquals(await place.dlq().replay(), 300 - count);
      await receiver.sees(300);
      await sleep(300);
      assertEquals(receiver.bodies().sort(), all);
    },
  );
}

testOn(
  TRANSPORTS,
  "counts are right beside a watch, a look and each other",
  async (place) => {
    await place.send("a", "b");
    await place.fill(450);
    const counted = async () => {
      const all = await Promise.all(
        range(3).map(() => place.dlq({ delays: [] }).counts()),
      );
      return all.map(({ letters, source }) => [letters, source.backlog]);
    };
    assertEquals(await counted(), Array(3).fill([450, 2]));

    let beside;
    await place.dlq().list({
      where: async ({ id }) =>
        void (id === "250" && (beside = await counted())),
    });
    assertEquals(beside, Array(3).fill([450, 2]));

    const stop = new AbortController();
    let shown = 0;
    const watching = place.dlq({ signal: stop.signal }).watch(() => shown++);
    await until("the watch", () => shown === 450);
    await place.fill(1);
    await until("the new letter", async () => (await counted())[0][0] === 451);
    assertEquals(await counted(), Array(3).fill([451, 2]));
    stop.abort();
    await watching;

    await assertRejects(
      () => place.dlq().counts({ id: "1" }),
      TypeError,
      "no filter",
    );
    const wrong = place.dlq({ topic: `${place.topic}.typo` });
    await assertRejects(() => wrong.counts(), Error, "has no");
  },
);

testOn(
  ["kafka"],
  "counts leave out what is marked, in this topic only",
  async (place) => {
    const headers = { Padding: "x".repeat(1000) }; // Past what is counted exactly.
    await place.fill(1500, headers);
    const kept = 1500 - await place.dlq().purge({ where: ({ id }) => id > 30 });
    assertEquals((await place.dlq().counts()).letters, kept);
    await DELETE.kafka(place, `${place.topic}.dlq`);
    await place.fill(1500, headers);
    assertEquals((await place.dlq().counts()).letters, 1500);
  },
);

testOn(BROKERS, "a watch counts afresh after a reconnect", async (place) => {
  await place.fill(3);
  const [stop, log] = [new AbortController(), memoryLog()];
  let [shown, matches] = [0, undefined];
  const watching = place.dlq({
    signal: stop.signal,
    log,
    onMatches: (found) => matches = found,
  }).watch(() => shown++, { id: "3" });
  await until("the letters", () => matches?.total === 3);
  await DELETE[place.transport](place, `${place.topic}.dlq`);
  await until("a reconnect", () => /reconnecting/.test(log.lines.join()));
  place.broker = await place.connect(); // It has yet to declare the DLQ.
  await place.fill(3);
  await until("them again", () => shown === 2 && matches.total >= 3);
  stop.abort();
  await watching;
  assertEquals([matches.matched, matches.total], [1, 3]);
});
