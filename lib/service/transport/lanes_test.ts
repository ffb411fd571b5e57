// SPDX-License-Identifier: MIT

import { assert, assertEquals } from "@std/assert";
import { until } from "../../../compose/harness/receiver.ts";
import { Lanes, type LanesOptions } from "./lanes.ts";
import { Session, sleep } from "./session.ts";
import { Stragglers } from "./stragglers.ts";

const NEVER = 3_600_000;
const eventually = (check: () => unknown) => until(`${check}`, check, 20_000);

function lanesWith(options: Partial<LanesOptions>) {
  const usual = { concurrency: 10, pause: NEVER, grace: 10 };
  const lanes = new Lanes(new Session(), {
    ...usual,
    stragglers: new Stragglers(),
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

Deno.test("in an outage, each message is tried at once, and repeats are rationed", async () => {
  await using lanes = lanesWith({ pause: 50 });
  const began = Date.now();
  const counts = run(lanes, 5000, (n) => n % 100 !== 0);
  await eventually(() => counts.settled === 50 && counts.calls >= 5050);
  const pauses = 1 + (Date.now() - began) / 50;
  assert(counts.calls - 5000 <= 10 * pauses, `${counts.calls}, ${pauses}`);
});

for (const when of ["have only just failed", "have been repeated"]) {
  Deno.test(`a single slip doesn't wait behind 200 keys that ${when}`, async () => {
    await using lanes = lanesWith({ pause: 20 });
    const counts = run(lanes, 200, () => true);
    await eventually(() => counts.calls >= (/just/.test(when) ? 200 : 600));
    const callsBefore: number[] = [];
    lanes.add("healthy", () => {
      return Promise.resolve(callsBefore.push(counts.calls) === 2);
    });
    await eventually(() => callsBefore.length === 2);
    const between = callsBefore[1] - callsBefore[0];
    assert(between <= 30, `${between} repeats went first, at 10 a pause`);
  });
}

Deno.test("a stream of new failures starves no older one", async () => {
  await using lanes = lanesWith({ pause: 5 });
  let tries = 0;
  lanes.add("old", () => Promise.resolve(++tries === 2));
  for (let n = 0; tries < 2; n++) {
    assert(n < 1000);
    for (let i = 0; i < 20; i++) {
      lanes.add(undefined, () => Promise.resolve(false));
    }
    await sleep(1);
  }
});

Deno.test("repeats that work are not rationed", async () => {
  await using lanes = lanesWith({ pause: 20 });
  let down = true;
  const counts = run(lanes, 5000, () => down);
  await eventually(() => counts.calls >= 5020);
  down = false;
  await until("the cure", () => counts.settled === 5000, 5000); // Not 10 s.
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
      if (redeliveries === 0) return Promise.resolve(false);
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
  const options = { concurrency: 2, stragglers: new Stragglers() };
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
  assertEquals([...options.stragglers.names()], []);
});
