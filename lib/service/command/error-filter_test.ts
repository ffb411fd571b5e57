// SPDX-License-Identifier: MIT

import { assertEquals } from "@std/assert";
import { bytes } from "../../../compose/harness/fakes.ts";
import type { Envelope } from "../envelope.ts";
import { letterJson, letterText } from "../text.ts";
import { Tally } from "../transport/status.ts";
import { errorFilter } from "./error-filter.ts";
import { statusText } from "./status-text.ts";

const letter = (id: string, headers: Envelope["headers"]): Envelope => ({
  id,
  body: bytes('{"note": "status: 500"}'),
  headers,
});

/** As stored with no root cause in RejectionMessage. */
const fetchFailed = (id: string, cause: string) =>
  letter(id, {
    RejectionReason: "RetriesExhausted",
    RejectionMessage: "fetch failed",
    RejectionError: "TypeError: fetch failed\n    at listOnTimeout (a.js:1:2)" +
      `\ncaused by Error: ${cause}\n    at TCP.onRead (b.js:3:4)`,
  });

const LETTERS = [
  fetchFailed("reset", "read ECONNRESET"),
  fetchFailed("refused", "connect ECONNREFUSED 10.0.0.1:80"),
  letter("card", {
    "x-budget": "timeout",
    RejectionReason: bytes("DeliveryError"),
    RejectionMessage: bytes('card "42"  declined\ntwice'),
    RejectionError: bytes('RejectMessageAction: card "42"  declined\ntwice'),
  }),
  letter("spring", {
    "kafka_dlt-exception-message": bytes("Listener failed; no such SKU"),
    "why": "Out of stock",
  }),
];

const found = (typed: string, among = LETTERS) =>
  among.filter(errorFilter(typed)).map(({ id }) => id).join();

function statusLines(letters: Envelope[]) {
  const tally = new Tally();
  for (const each of letters) tally.add(each);
  const source = { backlog: 0, receivers: 0 };
  const status = { source, waiting: [], letters: 0, groups: tally.groups() };
  return statusText(status, { broker: "kafka", topic: "t", dlq: "t.dlq" })
    .split("\n").filter((line) => line.startsWith(" "));
}

Deno.test("--error finds an error's words, its type and its causes", () => {
  const typed = {
    "ECONNRESET": "reset",
    "fetch failed": "reset,refused",
    "RetriesExhausted: fetch failed": "reset,refused",
    "retriesexhausted": "reset,refused",
    "TypeError": "reset,refused",
    "TypeError: fetch failed, caused by Error: read ECONNRESET": "reset",
    "at TCP.onRead (b.js:3:4)": "reset,refused",
    'card "42"': "card",
    'card \\"42\\"': "card",
    'RejectionMessage="fetch failed"': "reset,refused",
    "no such sku": "spring",
    "out of stock": "spring",
    'why="Out of stock"': "spring",
  };
  for (const [text, ids] of Object.entries(typed)) {
    assertEquals(found(text), ids, text);
  }
});

Deno.test("--error doesn't find a word in a label, a stack or a body", () => {
  const words = [
    "delivery",
    "message",
    "timeout",
    "status: 500",
    "dead letter",
  ];
  for (const text of words) assertEquals(found(text), "", text);
});

Deno.test("status tells stored letters apart by their root cause", () => {
  assertEquals(statusLines(LETTERS.slice(0, 2)), [
    "        1  RetriesExhausted: fetch failed: read ECONNRESET",
    "        1  RetriesExhausted: fetch failed: connect ECONNREFUSED 10.0.0.1:80",
  ]);
});

Deno.test("a whole line of status or list finds its own letters", () => {
  for (const each of LETTERS) {
    const text = letterText(each);
    const lines = [...statusLines([each]), text, `03:15:00.123 ${text}`];
    for (const line of [...lines, letterJson(each)]) {
      assertEquals(found(line), each.id, line);
    }
  }
  const many = Array.from(
    { length: 1200 },
    (_, n) => fetchFailed("n", `no order ${n}`),
  );
  const [line] = statusLines(many);
  assertEquals(line, "    1,200  RetriesExhausted: fetch failed: no order *");
  assertEquals([...LETTERS, ...many].filter(errorFilter(line)).length, 1200);
});
