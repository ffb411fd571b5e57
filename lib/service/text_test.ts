// SPDX-License-Identifier: MIT

import { assertEquals, assertMatch } from "@std/assert";
import { bytes } from "../../compose/harness/fakes.ts";
import { letterJson, letterText } from "./text.ts";
import { errorDetail, plainText } from "./report.ts";

Deno.test("control characters are escaped, and other text is not", () => {
  assertEquals(
    plainText("a\r\n\0\x7f\x9b\u2028\u202e"),
    "a\\r\\n\\u0000\\u007f\\u009b\\u2028\\u202e",
  );
  assertEquals(plainText("é 你好 👩‍💻 %s \\n"), "é 你好 👩‍💻 %s \\n");
});

Deno.test("a dead letter is one line, whatever is in it", () => {
  const letter = {
    id: "a\nb",
    body: bytes("x\x1b[2J"),
    key: bytes("k"),
    headers: { "A B": "c=d", Twice: [bytes("1"), bytes("2")], Table: { n: 1 } },
    properties: { priority: 3 },
  };
  assertEquals(
    letterText(letter),
    'dead letter a\\nb x\\u001b[2J "A B"="c=d" Twice="1, 2" Table="{ n: 1 }" priority=3 key=k',
  );
});

Deno.test("empty, null and long bodies are shown as such", () => {
  const shown = (body: Uint8Array | null) =>
    letterText({ id: "m", body, headers: {} });
  assertEquals(shown(null), "dead letter m (null)");
  assertEquals(shown(bytes("")), "dead letter m (empty)");
  assertMatch(shown(bytes("x".repeat(2500))), / x{2000}… \[500 more/);
});

Deno.test("a letter's line has its error's types and causes, and no stack", () => {
  const cause = new RangeError("ledger is closed");
  const line = (error: Error) => {
    const headers = {
      RejectionMessage: error.message,
      RejectionError: errorDetail(error),
    };
    return letterText({ id: "m", body: bytes("b"), headers });
  };
  assertEquals(
    line(new Error("unsaved", { cause })),
    'dead letter m b RejectionMessage=unsaved RejectionError="Error: unsaved, caused by RangeError: ledger is closed"',
  );
  assertEquals(
    line(new Error("unsaved")),
    "dead letter m b RejectionMessage=unsaved",
  );
});

Deno.test("a letter's JSON is one safe line that reads back whole", () => {
  const nasty = "a\n\u2028\u202e\x9b%s\\";
  const headers = { [nasty]: bytes(nasty), Raw: Uint8Array.of(255), N: 1 };
  const line = letterJson({
    id: nasty,
    body: bytes("x".repeat(5000)),
    headers,
  });
  assertMatch(line, /^[ -~]+$/);
  assertEquals(JSON.parse(line), {
    id: nasty,
    body: "x".repeat(5000),
    headers: { [nasty]: nasty, Raw: { $base64: "/w==" }, N: 1 },
  });
});
