// SPDX-License-Identifier: MIT

// A stop is a stop, and a handler that hangs leaves no receiver deaf.

import { setTimeout as wait } from "node:timers/promises";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import {
  ackOnError,
  DeferMessageAction,
  rejectMessageOnError,
} from "../public.ts";
import { cuttable } from "./cuttable.ts";
import { text } from "../../../compose/harness/fakes.ts";
import {
  BROKERS,
  range,
  sleep,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";

const forEver = ({ signal }) => wait(3_600_000, undefined, { signal });
const sendKeyed = (place, bodies) =>
  Promise.all(
    bodies.map((body) =>
      place.broker.send(place.topic, { body: `${body}`, key: `${body}` })
    ),
  );

testOn(TRANSPORTS, "a stop lets a payment finish", async (place) => {
  const [stopping, paid] = [Promise.withResolvers(), []];
  await place.send("a");
  const receiver = await place.listen(async ({ signal, body }) => {
    await stopping.promise;
    await wait(200, undefined, { signal });
    paid.push(body);
  });
  await receiver.sees(1);
  const stopped = receiver.stop();
  stopping.resolve();
  await stopped;
  assertEquals(paid, ["a"]);
  await place.send("b");
  const next = await place.listen();
  await next.sees(1);
  assertEquals(next.bodies(), ["b"]);
});

testOn(TRANSPORTS, "after grace, an abort costs no message", async (place) => {
  await place.send("a");
  for (const wrap of [rejectMessageOnError, ackOnError, (bare) => bare]) {
    const receiver = await place.listen(wrap(forEver), { grace: 300 });
    await receiver.sees(1);
    const began = Date.now();
    await receiver.stop();
    assert(Date.now() - began >= 295);
    assertMatch(receiver.lines.at(-1), /^not acked .*cut short/);
  }
  await (await place.listen()).sees(1);
  assertEquals(await place.dlq().list(), []);
});

testOn(
  TRANSPORTS,
  "a stop waits for a handler that ignores it",
  async (place) => {
    await place.send("a");
    const outcomes = [];
    const receiver = await place.listen(() => sleep(1000), {
      grace: 10,
      onOutcome: ({ outcome }) => outcomes.push(outcome),
    });
    await receiver.sees(1);
    await receiver.stop();
    assertEquals(outcomes, ["handled"]);
    // On Kafka it had left its group by then, so the message comes again.
    await place.send("b");
    const expected = place.transport === "kafka" ? ["a", "b"] : ["b"];
    const next = await place.listen();
    await next.sees(expected.length);
    assertEquals(next.bodies(), expected);
  },
);

testOn(
  TRANSPORTS,
  "what a stop cuts short is no dead letter",
  async (place) => {
    await place.send("a");
    const cutShort = {
      "a parser, by the stop's signal": (signal) => ({
        parse: () => forEver({ signal }),
      }),
      "a parser, by a pool that closes": (signal) => ({
        parse: () => forEver({ signal }).catch(() => Promise.reject("closed")),
      }),
      "a handler, by the stop's signal": (signal) => ({
        handler: rejectMessageOnError(() => forEver({ signal })),
      }),
    };
    for (const [what, optionsFor] of Object.entries(cutShort)) {
      const [stop, outcomes] = [new AbortController(), []];
      const { parse = text, handler } = optionsFor(stop.signal);
      await place.start(handler, {
        signal: stop.signal,
        onOutcome: ({ outcome }) => outcomes.push(outcome),
        parse(body) {
          setTimeout(() => stop.abort(), 20);
          return parse(body);
        },
      }).done;
      assertEquals(outcomes, ["not acked"], what);
    }
    await (await place.listen()).sees(1);
    assertEquals(await place.dlq().list(), []);
  },
);

testOn(TRANSPORTS, "close stops its receivers, and waits", async (place) => {
  const [via, closing] = [await place.connect(), Promise.withResolvers()];
  await place.send("a", "b");
  const first = await place.listen(async ({ body }) => {
    await closing.promise;
    await sleep(200);
    await via.send(place.topic, { body: `after ${body}`, key: "k" });
  }, { via });
  const dlq = via.deadLetters({
    topic: place.topic,
    log: { ...console, info() {} },
  });
  const watching = dlq.watch(() => {});
  await first.sees(1);
  const closed = via.close();
  closing.resolve();
  await closed;
  await Promise.all([first.done, watching]);
  assertEquals(first.bodies(), ["a"]);

  for (
    const call of [
      () => via.send(place.topic, { body: "late" }),
      () => place.start(() => {}, { via }).done,
      () => dlq.purge(),
    ]
  ) await assertRejects(call, Error, "closed");
  const second = await place.listen();
  await second.sees(2);
  assertEquals(second.bodies(), ["b", "after a"]);
});

/** One handler hangs, deaf to its signal. Then `upset` ends the session. */
async function goesOnPastAHang(place, upset, via) {
  const [release, handled] = [Promise.withResolvers(), new Set()];
  let hung;
  const receiver = await place.listen(async (message) => {
    const { body, attempt } = message;
    if (body === "hang" && !hung) {
      hung = message;
      await release.promise;
    }
    if (body === "defer" && attempt === 1) {
      throw new DeferMessageAction("", { delay: 500 });
    }
    handled.add(body);
  }, { via, concurrency: 50, grace: 300 });
  try {
    await sendKeyed(place, ["hang"]);
    await receiver.sees(1);
    await upset();
    await until("the abort", () => hung.signal.aborted);
    await sendKeyed(place, range(100));
    await until("the rest", () => range(100).every((n) => handled.has(`${n}`)));
    // On Kafka, its key waits for it. RabbitMQ has no keys.
    if (place.transport === "kafka") assert(!handled.has("hang"));
  } finally {
    release.resolve();
  }
  await until(
    "it again",
    () => receiver.bodies().filter((b) => b === "hang")[1],
  );
}

testOn(
  BROKERS,
  "a hung handler, then a reset: the rest flow",
  async (place) => {
    const { via, cut } = await cuttable(place);
    await goesOnPastAHang(place, cut, via);
  },
);

testOn(
  ["kafka"],
  "a hung handler, then a new delay: the rest flow",
  (place) =>
    goesOnPastAHang(place, () => sendKeyed(place, ["defer"]), place.broker),
);

testOn(
  BROKERS,
  "a hung handler doesn't hide an unwrapped error",
  async (place) => {
    await sendKeyed(place, ["hang"]);
    const receiver = await place.listen(
      ({ body }) =>
        body === "hang"
          ? new Promise(() => {})
          : Promise.reject(new Error("bug")),
      { concurrency: 2, grace: 100 },
    );
    await receiver.sees(1);
    await sendKeyed(place, ["other"]);
    await assertRejects(
      () => receiver.done,
      Error,
      "bug",
    );
  },
);
