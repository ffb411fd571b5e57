// SPDX-License-Identifier: MIT

import { assert, assertEquals, assertRejects, assertThrows } from "@std/assert";
import { message } from "../../../compose/harness/fakes.ts";
import { retry } from "./retry.ts";
import { timeout } from "./timeout.ts";

const never = () => new Promise(() => {});

Deno.test("timeout fails a slow handler, and aborts its signal alone", async () => {
  const [given, signals] = [message("m"), [] as AbortSignal[]];
  const slow = timeout(({ signal }) => signals.push(signal) && never(), {
    ms: 10,
  });
  const error = await assertRejects(
    async () => await slow(given),
    Error,
    "longer than 10 ms",
  );
  assertEquals([error.name, given.signal.aborted], ["TimeoutError", false]);
  assert(signals[0].reason === error);
});

Deno.test("timeout passes on a result, an error and a stop", async () => {
  const options = { ms: 3_600_000 };
  assertEquals(await timeout(() => 7, options)(message("m")), 7);
  const failing = timeout(() => JSON.parse("{"), options);
  await assertRejects(async () => await failing(message("m")), SyntaxError);

  const stop = new AbortController();
  const stopping = timeout(
    ({ signal }) => (stop.abort("stop"), signal.reason),
    options,
  );
  assertEquals(
    await stopping({ ...message("m"), signal: stop.signal }),
    "stop",
  );
});

Deno.test("a retry inside a timeout ends with it", async () => {
  let calls = 0;
  const handler = timeout(
    retry(({ signal }) => {
      calls++;
      signal.throwIfAborted();
      return new Promise((_, reject) =>
        signal.onabort = () => reject(signal.reason)
      );
    }),
    { ms: 10 },
  );
  await assertRejects(async () => await handler(message("m")), Error, "longer");
  await new Promise((resolve) => setTimeout(resolve, 10));
  assertEquals(calls, 1);
});

Deno.test("timeout refuses a slip", () => {
  assertThrows(() => timeout(never, 5000 as never), TypeError, "takes { ms }");
  assertThrows(() => timeout(never, { ms: 0 }), RangeError, "ms must be");
});
