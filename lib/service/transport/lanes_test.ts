// SPDX-License-Identifier: MIT

import { assert, assertEquals } from "@std/assert";
import { until } from "../../../compose/harness/receiver.ts";
import { Lanes, type LanesOptions } from "./lanes.ts";
import { Session, sleep } from "./session.ts";

const NEVER = 3_600_000;
const eventually = (check: () => unknown) => until(`${check}`, check, 20_000);

function lanesWith(options: Partial<LanesOptions>) {
  const { signal } = new AbortController();
  const usual = { concurrency: 10, pause: NEVER, grace: 10, signal };
  const lanes = new Lanes(new Session(), {
    ...usual,
    stragglers: new Map(),
    ...options,
  });
  return Object.assign(lanes, { [Symbol.asyncDispose]: () => lanes.close() });
}

/** Adds a lane for each number up to `count`, and counts what happens. */
function run(lanes: Lanes, count: number, fails: (n: number) => boolean) {
  const counts = { calls: 0, settled: 0 };
  for (let n = 0; n < count; n++) {
    lanes.add(`${n}`, () => {
      counts.calls++;
      if (!fails(n)) counts.settled++;
      return Promise.resolve(!fails(n));
    });
  }
  return counts;
}

Deno.test("while nothing succeeds, a pause gets twice the concurrency", async () => {
  await using lanes = lanesWith({});
  const counts = run(lanes, 5000, (n) => n >= 100);
  await eventually(() => counts.calls >= 120);
  await sleep(50);
  assert(counts.calls <= 130, `${counts.calls}`);
  assertEquals(lanes.backlog, 0); // So other partitions are still fetched.
});

Deno.test("one success after an outage frees every lane", async () => {
  await using lanes = lanesWith({ pause: 20 });
  let down = true;
  const counts = run(lanes, 5000, () => down);
  await eventually(() => counts.calls >= 100);
  down = false;
  await eventually(() => counts.settled === 5000); // At 20 a pause it takes 5 s.
});

const MIXES: Record<string, (n: number) => boolean> = {
  "every other key": (n) => n % 2 === 0,
  "nine keys in ten": (n) => n % 10 !== 9,
  "the first thousand": (n) => n < 1000,
  "all but the middle": (n) => n < 2000 || n > 3000,
};

for (const [what, fails] of Object.entries(MIXES)) {
  Deno.test(`when ${what} fail, the rest wait for no pause`, async () => {
    await using lanes = lanesWith({});
    const counts = run(lanes, 5000, fails);
    const working = Array.from({ length: 5000 }, (_, n) => n).filter((n) =>
      !fails(n)
    );
    await eventually(() => counts.settled === working.length);
  });
}

Deno.test("lanes with no name start in order, even in an outage", async () => {
  await using lanes = lanesWith({ concurrency: 2, pause: 1 });
  const started = new Set<number>();
  const all = Array.from({ length: 30 }, (_, n) => n);
  for (const n of all) {
    lanes.add(undefined, () => Promise.resolve(!started.add(n)));
  }
  await eventually(() => started.size === 30);
  assertEquals([...started], all);
});

Deno.test("repeats that fail slowly leave handlers free", async () => {
  await using lanes = lanesWith({ pause: 1 });
  const release = Promise.withResolvers<boolean>();
  let stuck = 0;
  for (let n = 0; n < 20; n++) {
    lanes.add(`bad ${n}`, (redeliveries) => {
      if (redeliveries < 2) return Promise.resolve(false);
      stuck++;
      return release.promise;
    });
  }
  await eventually(() => stuck === 5);
  const counts = run(lanes, 100, () => false);
  await eventually(() => counts.settled === 100);
  assertEquals(stuck, 5);
  release.resolve(false);
});

Deno.test("a straggler keeps its lane and its handler", async () => {
  const options = { concurrency: 2, stragglers: new Map() };
  const [release, ran] = [Promise.withResolvers<boolean>(), [] as string[]];
  const signals: AbortSignal[] = [];
  const first = lanesWith(options);
  first.add("k", (_, signal) => (signals.push(signal), release.promise));
  await eventually(() => signals.length === 1);
  await first.close();
  assert(signals[0].aborted);

  await lanesWith(options).close(); // It outlasts any number of them.
  await using next = lanesWith(options);
  let [busy, most] = [0, 0];
  for (const name of ["k", "a", "b"]) {
    next.add(name, async () => {
      most = Math.max(most, ++busy);
      await sleep(5);
      busy--;
      return ran.push(name) > 0;
    });
  }
  await eventually(() => ran.length === 2);
  assertEquals([ran, most], [["a", "b"], 1]);
  release.resolve(true);
  await eventually(() => ran.includes("k"));
  assertEquals(options.stragglers.size, 0);
});
