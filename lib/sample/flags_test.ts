// SPDX-License-Identifier: MIT

import { assertEquals, assertMatch, assertThrows } from "@std/assert";
import { DLQ_FLAGS } from "./dlq.ts";
import { FLAGS, helpText, parseFlags, UsageError } from "./flags.ts";
import { SEND_FLAGS } from "./send.ts";

const known = { ...DLQ_FLAGS, ...SEND_FLAGS, ...FLAGS };

const defaults = {
  topic: "t",
  count: Infinity,
  interval: 500,
  body: undefined,
  failures: 2,
  delays: [1000],
  fixed: false,
  replay: false,
  purge: false,
  id: undefined,
  reason: undefined,
};

Deno.test("flags are read as people type them", () => {
  const cases: [string[], object][] = [
    [[], {}],
    [["--count", "3", "--interval=0"], { count: 3, interval: 0 }],
    [["--", "--count", " 3 "], { count: 3 }],
    [["--count", "1", "--count", "2"], { count: 2 }],
    [["--delays", "1000, 2000,"], { delays: [1000, 2000] }],
    [["--topic", "007"], { topic: "007" }],
    [["--body", ""], { body: "" }],
    [["--body", "-5"], { body: "-5" }],
    [["--body", "--help"], { body: "--help" }],
    [["--body", " a=b\n007 ", "--count", "1"], {
      body: " a=b\n007 ",
      count: 1,
    }],
    [["--replay", "--id", "1e3"], { replay: true, id: "1e3" }],
    [["--purge=false"], {}],
    [["--reason", "unacceptable "], { reason: "Unacceptable" }],
  ];
  for (const [args, read] of cases) {
    assertEquals(parseFlags(args, defaults, known), { ...defaults, ...read });
  }
});

Deno.test("a wrong flag is named", () => {
  const cases: [string[], string][] = [
    [["--cuont", "3"], "unknown flag --cuont"],
    [["-x"], "unknown flag -x"],
    [["5"], "unknown argument 5"],
    [["--count"], "--count needs a value"],
    [["--count", "-1"], "--count must be a whole number"],
    [["--count", "1.5"], 'got "1.5"'],
    [["--count", ""], 'got ""'],
    [["--interval", "9999999999"], "--interval must be"],
    [["--delays", "1s,2s"], "--delays must be milliseconds"],
    [["--delays", "1,,2"], "--delays must be"],
    [["--topic", "a b"], "--topic must be"],
    [["--topic", "--count"], "--topic must be"],
    [["--purge=no"], "--purge takes no value"],
    [["--reason", "Rejected"], "--reason must be one of DeliveryError"],
  ];
  for (const [args, error] of cases) {
    assertThrows(() => parseFlags(args, defaults, known), UsageError, error);
  }
});

Deno.test("a script takes only its own flags, and its help lists them", () => {
  const own = { topic: "t", failures: 2 };
  assertThrows(
    () => parseFlags(["--delays", "1"], own),
    UsageError,
    "--delays",
  );
  assertEquals(parseFlags(["--help"], own), "help");
  assertEquals(parseFlags(["-h"], own), "help");
  assertMatch(helpText(own), /^Flags:\n.*--topic.*\(t\)\n.*\(2\)\n.*--help.*$/);
});
