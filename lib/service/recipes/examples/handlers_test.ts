// SPDX-License-Identifier: MIT

import { assert, assertEquals, assertThrows } from "@std/assert";
import { DeferMessageAction, RejectMessageAction } from "../../pump.ts";
import { message } from "../../../../compose/harness/fakes.ts";
import { backOff, obeyRateLimit, refuseKillers } from "./handlers.ts";

const delayOf = (call: () => unknown) =>
  assertThrows(call, DeferMessageAction).delay;

Deno.test("Retry-After is read as seconds, as a date, or not at all", () => {
  const limited = (headers: Record<string, string>) =>
    delayOf(() => obeyRateLimit(new Response("", { status: 429, headers })));
  assertEquals([limited({ "Retry-After": "10" }), limited({})], [
    10_000,
    undefined,
  ]);
  const ms = limited({
    "Retry-After": new Date(Date.now() + 600_000).toUTCString(),
  })!;
  assert(ms > 500_000 && ms <= 600_000);
  obeyRateLimit(new Response("fine"));
});

Deno.test("a backoff doubles, up to five minutes", () => {
  for (const [deferrals, most] of [[0, 2000], [2, 8000], [40, 300_000]]) {
    const attempt = deferrals + 10; // Don't-acks don't count.
    const ms = delayOf(() =>
      backOff({ ...message("m"), attempt, deferrals }, "busy")
    )!;
    assert(ms >= most / 2 && ms <= most);
  }
});

Deno.test("a message is refused at its eleventh delivery", () => {
  const given = message("m");
  refuseKillers(given);
  given.envelope.deliveries = 11;
  assertThrows(() => refuseKillers(given), RejectMessageAction, "11 times");
});
