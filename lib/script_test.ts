// SPDX-License-Identifier: MIT

import { assertEquals, assertMatch, assertThrows } from "@std/assert";
import { greetings, parse } from "./script.ts";

const bytes = (text: string) => new TextEncoder().encode(text);

Deno.test("a greeting may be saved as editors save JSON", () => {
  const body = '\uFEFF{\r\n\t"greeting": "Hé", "number": 5.0, "x": 1\r\n}\r\n';
  assertEquals(parse(bytes(body)), { number: 5, greeting: "Hé" });
});

Deno.test("a body that is no greeting says why", () => {
  const cases = {
    "": "the body is empty",
    '{"a":': "JSON",
    "null": "'number' must be an integer",
    '{"number":"5","greeting":"Hi"}': "'number' must be an integer",
    '{"number":5,"greeting":7}': "'greeting' must be text",
  };
  for (const [body, why] of Object.entries(cases)) {
    assertThrows(() => parse(bytes(body)), Error, why);
  }
  assertThrows(() => parse(Uint8Array.of(34, 255, 34)), Error, "valid");
});

Deno.test("the sender stops at its count, or after --body", async () => {
  const sent = (count: number, body?: string) =>
    Array.fromAsync(
      greetings({ count, interval: 0, body }),
      (each) => each.body,
    );
  assertEquals(await sent(2), [
    '{"number":1,"greeting":"Hello #1"}',
    '{"number":2,"greeting":"Hello #2"}',
  ]);
  assertEquals(await sent(Infinity, ""), [""]);
});

Deno.test("an id has its greeting's number, and no other run has it", async () => {
  const run = () =>
    Array.fromAsync(greetings({ count: 3, interval: 0 }), ({ id }) => id);
  const [first, second] = [await run(), await run()];
  assertMatch(first[2], /^hello-3-/);
  assertEquals(new Set([...first, ...second]).size, 6);
});
