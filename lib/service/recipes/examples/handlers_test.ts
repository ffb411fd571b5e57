// SPDX-License-Identifier: MIT

import { assert, assertEquals, assertThrows } from "@std/assert";
import { DeferMessageAction, RejectMessageAction } from "../../public.ts";
import { message } from "../../../../compose/harness/fakes.ts";
import { backOff, delays, obeyRateLimit, refuseKillers } from "./handlers.ts";

const delayOf = (call: () => unknown) =>
  assertThrows(call, DeferMessageAction).delay;

function limited(after?: string, deferrals = 0): number {
  const headers = new Headers(after ? { "Retry-After": after } : {});
  const response = new Response("", { status: 429, headers });
  return delayOf(() =>
    obeyRateLimit({ ...message("m"), deferrals }, response)
  )!;
}

Deno.test("Retry-After is read as seconds or as a date, up to a day", () => {
  assertEquals([limited("10"), limited("9999999999")], [10_000, 86_400_000]);
  const ms = limited(new Date(Date.now() + 600_000).toUTCString());
  assert(ms > 500_000 && ms <= 600_000);
  obeyRateLimit(message("m"), new Response("fine"));
});

Deno.test("the retries outlast ten minutes, whatever Retry-After says", () => {
  for (
    const after of [undefined, "0", "1", "soon", new Date(0).toUTCString()]
  ) {
    const waits = delays.map((_, deferrals) => limited(after, deferrals));
    assert(waits.reduce((sum, ms) => sum + ms) > 600_000, `${after}: ${waits}`);
  }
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
