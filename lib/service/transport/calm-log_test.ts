// SPDX-License-Identifier: MIT

import { assertEquals } from "@std/assert";
import { memoryLog } from "../../../compose/harness/fakes.ts";
import { CalmLog } from "./calm-log.ts";

Deno.test("an outage is logged at its start, now and then, and at its end", () => {
  const [log, { now }] = [memoryLog(), Date];
  const calm = new CalmLog(log, "t");
  let time = now();
  Date.now = () => time;
  try {
    for (let n = 1; n <= 25; n++, time += 1000) {
      calm.report("not acked", `not acked ${n}: down`);
    }
    calm.report("deferred", "deferred x");
    calm.onSettled();
    calm.onSettled();
    time += 60_000;
    calm.report("not acked", "not acked 26: again");
  } finally {
    Date.now = now;
  }
  assertEquals(
    log.lines,
    [
      ...[1, 2, 3, 4].map((n) => `not acked ${n}: down`),
      "not acked 5: down (from here on, one such line in 10 s)",
      "not acked 15: down (and 9 more; nothing is being settled)",
      "not acked 25: down (and 9 more; nothing is being settled)",
      "deferred x",
      "messages are being settled again",
      "not acked 26: again",
    ].map((line) => `${line} topic=t`),
  );
});
