// SPDX-License-Identifier: MIT

import { assertEquals, assertMatch } from "@std/assert";
import { bytes } from "./fakes.ts";
import { letterText, plainText } from "./text.ts";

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
