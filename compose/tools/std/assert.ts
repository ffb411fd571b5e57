// SPDX-License-Identifier: MIT

// Stands in for the part of @std/assert that we call. See ../jsr.ts.

import node from "node:assert/strict";

// deno-lint-ignore no-explicit-any
type ErrorClass<E> = abstract new (...args: any[]) => E;

export function assert(value: unknown, msg = ""): asserts value {
  node.ok(value, msg || "Expected a truthy value");
}

export function assertEquals<T>(actual: T, expected: T, msg?: string): void {
  node.deepEqual(actual, expected, ...(msg ? [msg] as const : []));
}

export function assertMatch(actual: string, expected: RegExp): void {
  node.match(actual, expected);
}

export function assertThrows<E extends Error>(
  fn: () => unknown,
  ErrorClass: ErrorClass<E>,
  msgIncludes = "",
): E {
  try {
    fn();
  } catch (error) {
    node.ok(error instanceof ErrorClass, `Unexpected error: ${error}`);
    node.ok(error.message.includes(msgIncludes), `Unexpected error: ${error}`);
    return error;
  }
  node.fail("Expected function to throw");
}

export async function assertRejects<E extends Error>(
  fn: () => PromiseLike<unknown>,
  ErrorClass: ErrorClass<E>,
  msgIncludes = "",
): Promise<E> {
  const replay = await fn().then(() => () => {}, (error) => () => {
    throw error;
  });
  return assertThrows(replay, ErrorClass, msgIncludes);
}
