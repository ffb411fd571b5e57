// SPDX-License-Identifier: MIT

import { assertEquals, assertThrows } from "@std/assert";
import { bytes, text } from "../../../compose/harness/fakes.ts";
import { countIn } from "../envelope.ts";
import { checked, seal } from "./options.ts";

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
    [{ delays: 1000 }, "delays must be a list: got 1000"],
    [{ delay: [1000] }, "unknown option delay:"],
    [{ concurency: 5 }, "unknown option concurency:"],
    [{ concurrency: 0 }, "concurrency must be a whole number from 1"],
    [{ concurrency: "5" }, "got '5'"],
    [{ onOutcome: true }, "onOutcome must be a function"],
    [{ signal: new AbortController() }, "signal must be an AbortSignal"],
    [{ log: console.log }, "log.info must be a function"],
  ];
  for (const [mistake, error] of cases) {
    assertThrows(() => checked({ ...subscription, ...mistake }), Error, error);
  }
  const messages: [unknown, string][] = [
    [{ body: { not: "encoded" } }, "body must be text or bytes"],
    [{ body: "", header: {} }, "unknown option header:"],
    [{ body: "", headers: new Map() }, "headers must be a plain object"],
    ["a bare body", "send takes { body,"],
  ];
  for (const [message, error] of messages) {
    assertThrows(() => seal("send", message as never), TypeError, error);
  }
});

Deno.test("a numeric id and null headers are taken as meant", () => {
  const { id, headers } = seal(
    "send",
    { body: "", id: 0, headers: null } as never,
  );
  assertEquals([id, headers], ["0", {}]);
});

Deno.test("a counter is a number or its digits, and anything else is 0", () => {
  assertEquals([2, "2", bytes("2")].map(countIn), [2, 2, 2]);
  for (const value of [undefined, null, -1, 1.5, "1e3", "x", {}, 1e20]) {
    assertEquals(countIn(value), 0);
  }
});
