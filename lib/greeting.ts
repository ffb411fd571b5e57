// SPDX-License-Identifier: MIT

import type { Flags } from "./flags.ts";
import { sleep } from "./wait.ts";

export interface Greeting {
  number: number;
  greeting: string;
}

/**
 * Reads a greeting, or throws an error that says what is wrong with it.
 *
 * ```ts
 * import { assertEquals } from "@std/assert";
 *
 * const body = new TextEncoder().encode('{"number":5,"greeting":"Hello #5"}');
 * assertEquals(parseGreeting(body), { number: 5, greeting: "Hello #5" });
 * ```
 */
export function parseGreeting(body: Uint8Array): Greeting {
  if (body.length === 0) throw new Error("the body is empty");
  const text = new TextDecoder("utf-8", { fatal: true }).decode(body);
  const { number, greeting } = JSON.parse(text) ?? {};
  if (!Number.isInteger(number)) throw wrong("number", "an integer", number);
  if (typeof greeting !== "string") throw wrong("greeting", "text", greeting);
  return { number, greeting };
}

function wrong(field: string, kind: string, value: unknown): Error {
  const got = JSON.stringify(value) ?? "nothing";
  return new Error(`the field '${field}' must be ${kind}: got ${got}`);
}

/** Yields `count` greetings, `interval` ms apart; or just `body`, if given. */
export async function* greetings(
  { count, interval, body }: Pick<Flags, "count" | "interval" | "body">,
  signal: AbortSignal,
): AsyncGenerator<{ text: string; body: string }> {
  if (body !== undefined) return yield { text: body, body };
  for (let number = 1; number <= count && !signal.aborted; number++) {
    const greeting = `Hello #${number}`;
    yield { text: greeting, body: JSON.stringify({ number, greeting }) };
    if (number < count && interval > 0) await sleep(interval, signal);
  }
}
