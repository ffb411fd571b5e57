// SPDX-License-Identifier: MIT

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { assert, assertEquals, assertRejects, assertThrows } from "@std/assert";
import { message } from "../../../compose/harness/fakes.ts";
import { DeferMessageAction, type Message } from "../actions.ts";
import { retry } from "./retry.ts";
import { timeout } from "./timeout.ts";

const untilAborted = ({ signal }: Message<string>) =>
  sleep(3_600_000, undefined, { signal });

Deno.test("timeout fails a slow handler, and aborts its signal alone", async () => {
  const [given, signals] = [message("m"), [] as AbortSignal[]];
  const slow = timeout<string>(
    (m) => signals.push(m.signal) && untilAborted(m),
    {
      ms: 10,
    },
  );
  const error = await assertRejects(
    async () => await slow(given),
    Error,
    "longer than 10 ms",
  );
  assertEquals([error.name, given.signal.aborted], ["TimeoutError", false]);
  assert(signals[0].reason === error);
});

Deno.test("timeout waits for a late handler, whose own ending counts", async () => {
  const late = (end: () => unknown) =>
    timeout(async ({ signal }) => {
      await once(signal, "abort");
      await sleep(5);
      return end();
    }, { ms: 1 })(message("m"));
  assertEquals(await late(() => 7), 7);
  const cause = new DOMException("aborted", "AbortError");
  for (const own of [new Error("no"), new DeferMessageAction("", { cause })]) {
    const ending = async () => await late(() => Promise.reject(own));
    assert(await assertRejects(ending, Error) === own);
  }
});

Deno.test("a stop is no timeout, however long the handler takes to obey it", async () => {
  const stop = new AbortController();
  const handler = timeout(async ({ signal }) => {
    stop.abort();
    await sleep(20);
    signal.throwIfAborted();
  }, { ms: 1 });
  const given = { ...message("m"), signal: stop.signal };
  const error = await assertRejects(async () => await handler(given), Error);
  assert(error === stop.signal.reason);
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

Deno.test("a retry inside a timeout ends with it, whatever the error", async () => {
  const inItsOwnWords = async ({ signal }: Message<string>) => {
    await once(signal, "abort");
    throw new Error("canceling statement due to user request");
  };
  for (const slow of [untilAborted, inItsOwnWords]) {
    let calls = 0;
    const handler = timeout<string>(retry((m) => (calls++, slow(m))), {
      ms: 10,
    });
    await assertRejects(
      async () => await handler(message("m")),
      Error,
      "longer",
    );
    assertEquals(calls, 1);
  }
});

Deno.test("timeout refuses a slip", () => {
  assertThrows(
    () => timeout(() => {}, 5000 as never),
    TypeError,
    "takes { ms }",
  );
  assertThrows(() => timeout(() => {}, { ms: 0 }), RangeError, "ms must be");
});
