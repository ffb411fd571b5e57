// SPDX-License-Identifier: MIT

// Every transport: a delay at the throw, and a defer that a timeout causes.

import { assert, assertEquals } from "@std/assert";
import {
  header,
  range,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";
import { DeferMessageAction, deferMessageOnError } from "../public.ts";
import { timeout } from "../recipes/timeout.ts";

testOn(
  TRANSPORTS,
  "timeout: a handler that hangs is deferred",
  async (place) => {
    const hanging = timeout(
      ({ signal }) =>
        new Promise((_, reject) =>
          signal.onabort = () => reject(signal.reason)
        ),
      { ms: 50 },
    );
    await place.listen(deferMessageOnError(hanging));
    await place.send("a");
    const [letter] = await place.letters(1);
    assertEquals(
      header(letter, "RejectionMessage"),
      "the handler took longer than 50 ms",
    );
    assertEquals(header(letter, "HandledCount"), "2");
  },
);

testOn(
  TRANSPORTS,
  "a delay at the throw is kept, and uses one retry",
  async (place) => {
    [1800, 3200].forEach((delay) => place.delaysUsed.add(delay));
    const asked = [2500.5, 1200, 5];
    const receiver = await place.listen(({ attempt }) => {
      throw new DeferMessageAction("429", { delay: asked[attempt - 1] });
    }, { delays: [10, 10] });
    await place.send("a");
    await receiver.logs(/^rejected .*RetriesExhausted/);
    const [first, second, third] = receiver.seen.map(({ at }) => at);
    assert(second - first >= 2501 && third - second >= 1200);
    assertEquals(
      receiver.lines.slice(-3).map((line) =>
        line.match(/^\w+|for \d+/g).join(" ")
      ),
      ["deferred for 3200", "deferred for 1800", "rejected"],
    );
  },
);

testOn(TRANSPORTS, "300 different delays share a few queues", async (place) => {
  [560, 1000, 1800, 3200].forEach((delay) => place.delaysUsed.add(delay));
  const concurrency = place.transport === "embedded" ? 1 : 20;
  const handler = ({ body, attempt }) => {
    if (attempt === 1) throw new DeferMessageAction("", { delay: +body });
  };
  // Two receivers, for on Kafka each must take up the other's new topics.
  const receivers = [
    await place.listen(handler, { concurrency }),
    await place.listen(handler, { concurrency, via: await place.connect() }),
  ];
  await Promise.all(
    range(300).map((n) =>
      place.broker.send(place.topic, { body: `${n * 10}` })
    ),
  );
  const seen = (attempt) =>
    new Map(
      receivers.flatMap((r) => r.seen).filter((m) => m.attempt === attempt).map(
        (m) => [+m.body, m.at],
      ),
    );
  await until("300 retries", () => seen(2).size === 300);
  const thrownAt = seen(1);
  for (const [delay, at] of seen(2)) {
    assert(at - thrownAt.get(delay) >= delay, `${delay}`);
  }
  const waits = receivers.flatMap((r) => r.lines).flatMap((l) =>
    l.match(/\d+(?= ms)/) ?? []
  );
  assertEquals([...new Set(waits.map(Number))].sort((a, b) => a - b), [
    200,
    560,
    1000,
    1800,
    3200,
  ]);
});
