// SPDX-License-Identifier: MIT

import { assertEquals, assertThrows } from "@std/assert";
import { bytes, text } from "./fakes.ts";
import { checked, countIn, seal } from "./transport.ts";

const subscription = { topic: "t", parse: text, handler: () => {} };

Deno.test("a subscription's defaults", () => {
  const { delays, pause } = checked(subscription);
  assertEquals([delays, pause], [[10_000, 20_000, 30_000], 1000]);
});

Deno.test("a mistake is refused by name, before any message meets it", () => {
  const cases: [object, string][] = [
    [{ delays: [1, -1] }, "delays must be a whole number"],
    [{ delays: [2 ** 31] }, "got 2147483648"],
    [{ pause: NaN }, "pause must be"],
    [{ topic: "" }, "topic must be a name"],
    [{ parse: undefined }, "parse must be a function"],
  ];
  for (const [mistake, error] of cases) {
    assertThrows(() => checked({ ...subscription, ...mistake }), Error, error);
  }
  const body = { not: "encoded" } as never;
  assertThrows(() => seal({ body }), TypeError, "body must be text or bytes");
});

Deno.test("a counter is a number or its digits, and anything else is 0", () => {
  const read = (N: unknown) => countIn(seal({ body: "", headers: { N } }), "N");
  assertEquals([2, "2", bytes("2")].map(read), [2, 2, 2]);
  for (const value of [undefined, null, -1, 1.5, "1e3", "x", {}, 1e20]) {
    assertEquals(read(value), 0);
  }
});
