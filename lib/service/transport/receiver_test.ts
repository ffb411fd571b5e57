// SPDX-License-Identifier: MIT

import { assert, assertEquals } from "@std/assert";
import { seeded } from "../../../compose/harness/fakes.ts";
import { MAX_DELAY } from "./contract.ts";
import { roundUp } from "./receiver.ts";

Deno.test("a delay is rounded up, by less than double or a second", () => {
  const random = seeded(1);
  const extremes = [-5, 0, 0.5, 560, 561, 1000, 1001, MAX_DELAY];
  const any = Array.from({ length: 5000 }, () => MAX_DELAY ** random());
  for (const asked of [...extremes, ...any]) {
    const wait = roundUp(asked, [10_000, 20_000, 30_000]);
    assert(Number.isInteger(wait) && wait >= asked && wait <= MAX_DELAY);
    assert(wait <= Math.max(asked * 1.8, 560), `${asked} became ${wait}`);
  }
});

Deno.test("a thousand delays up to a minute need ten queues", () => {
  const waits = Array.from({ length: 1000 }, (_, i) => roundUp(i * 60, []));
  assertEquals([...new Set(waits)], [
    ...[560, 1000, 1800, 3200, 5600],
    ...[10_000, 18_000, 32_000, 56_000, 100_000],
  ]);
});

Deno.test("a subscription's own delays are never rounded", () => {
  const own = [300, 0, 100, 1234];
  assertEquals(own.map((delay) => roundUp(delay, own)), own);
});
