// SPDX-License-Identifier: MIT

import { assertEquals, assertRejects, assertThrows } from "@std/assert";
import { message } from "../../../compose/harness/fakes.ts";
import { DeferMessageAction } from "../public.ts";
import { retry } from "./retry.ts";

Deno.test("retry stops at the first success", async () => {
  let calls = 0;
  await retry(() => ++calls < 3 && Promise.reject("busy"))(message("m"));
  assertEquals(calls, 3);
});

Deno.test("retry makes five attempts, then throws the last error", async () => {
  let calls = 0;
  const handler = retry(() => Promise.reject(new Error(`call ${++calls}`)));
  await assertRejects(async () => await handler(message("m")), Error, "call 5");
});

Deno.test("retry leaves an action alone", async () => {
  let calls = 0;
  const handler = retry(() =>
    Promise.reject(new DeferMessageAction(`${++calls}`))
  );
  await assertRejects(
    async () => await handler(message("m")),
    DeferMessageAction,
  );
  assertEquals(calls, 1);
});

Deno.test("retry refuses zero attempts, which would ack unhandled", () => {
  assertThrows(() => retry(() => {}, { attempts: 0 }), RangeError, "attempts");
});
