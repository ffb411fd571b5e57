// SPDX-License-Identifier: MIT

// Every transport: what a service needs to run, to stop and to be watched.

import { assert, assertEquals } from "@std/assert";
import {
  AckAction,
  DeferMessageAction,
  deferMessageOnError,
  DontAckAction,
  RejectMessageAction,
} from "../pump.ts";
import { timeout } from "../recipes/timeout.ts";
import { setTimeout as wait } from "node:timers/promises";
import { text } from "../../../compose/harness/fakes.ts";
import {
  header,
  range,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";

testOn(
  TRANSPORTS,
  "onOutcome sees each delivery, and can harm none",
  async (place) => {
    const outcomes = [];
    const actions = {
      reject: RejectMessageAction,
      defer: DeferMessageAction,
      drop: AckAction,
      hold: DontAckAction,
    };
    const receiver = await place.listen(async ({ body, attempt }) => {
      await wait(20);
      if (
        body in actions && (body !== "hold" || attempt === 1)
      ) throw new actions[body](body);
    }, {
      parse: (body) => JSON.parse(text(body)),
      onOutcome(outcome) {
        if (outcomes.push(outcome) % 2) throw new Error("no metrics");
        return Promise.reject(new Error("no metrics"));
      },
    });
    for (const id of ["ok", "reject", "drop", "hold", "odd", "defer"]) {
      const body = id === "odd" ? "{" : `"${id}"`;
      await place.broker.send(place.topic, { id, body, key: "k" });
    }
    await receiver.logs(/^onOutcome failed for .*no metrics/, 8);
    assertEquals(
      outcomes.map((o) => [o.id, o.outcome, o.reason, o.error?.name]),
      [
        ["ok", "handled", undefined, undefined],
        ["reject", "rejected", "DeliveryError", "RejectMessageAction"],
        ["drop", "dropped", undefined, "AckAction"],
        ["hold", "not acked", undefined, "DontAckAction"],
        ["hold", "handled", undefined, undefined],
        ["odd", "rejected", "Unacceptable", "SyntaxError"],
        ["defer", "deferred", undefined, "DeferMessageAction"],
        ["defer", "rejected", "RetriesExhausted", "DeferMessageAction"],
      ],
    );
    assert(outcomes[0].ms >= 15);
    assertEquals((await place.dlq().list()).length, 3);
  },
);

testOn(
  TRANSPORTS,
  "timeout: a handler that hangs is deferred",
  async (place) => {
    const hanging = timeout(() => new Promise(() => {}), { ms: 50 });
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
