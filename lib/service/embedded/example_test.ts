// SPDX-License-Identifier: MIT

// A service's own test, with no broker. It runs under Deno and under Node.

import assert from "node:assert/strict";
import { test } from "node:test";
import { deferMessageOnError } from "@handler-throws/pump";
import { connect } from "@handler-throws/pump/embedded";

// In a service, this is imported from the code that runs in production.
const orders = {
  topic: "orders",
  group: "billing",
  concurrency: 10,
  delays: [10_000, 60_000],
  parse: (body: Uint8Array) => JSON.parse(new TextDecoder().decode(body)),
  handler: deferMessageOnError(() => Promise.reject(new Error("declined"))),
};

test("an order that keeps failing ends in the DLQ", async () => {
  const queue = await connect({ path: ":memory:" });
  const stop = new AbortController();
  const outcomes: string[] = [];
  await queue.send("orders", { body: '{"total":5}' });
  await queue.receive({
    ...orders,
    delays: orders.delays.map(() => 1), // As many retries, with no waiting.
    signal: stop.signal,
    onOutcome({ outcome }) {
      outcomes.push(outcome);
      if (outcome !== "deferred") stop.abort();
    },
  });
  const [letter] = await queue.deadLetters(orders).list();
  await queue.close();

  assert.deepEqual(outcomes, ["deferred", "deferred", "rejected"]);
  assert.equal(letter.headers.RejectionMessage, "declined");
});
