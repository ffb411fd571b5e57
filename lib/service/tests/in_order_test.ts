// SPDX-License-Identifier: MIT

// inOrder, when a message is not acked: others wait behind it, it has
// duplicates, or it never comes again.

import { Buffer } from "node:buffer";
import { assertEquals } from "@std/assert";
import { DontAckAction } from "../public.ts";
import { inOrder } from "../recipes/in-order.ts";
import { OutOfTurn } from "../transport/out-of-turn.ts";
import { cuttable } from "./cuttable.ts";
import { memoryLog, text } from "../../../compose/harness/fakes.ts";
import {
  BROKERS,
  range,
  sleep,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";
import { rawKafka, rawRabbit } from "../../../compose/harness/raw.ts";

/** Every message has one key. `isDown` says when the handler doesn't ack. */
function lamp(place, isDown, more) {
  const handled = [];
  const handler = inOrder(({ body }) => {
    if (isDown(body)) throw new DontAckAction();
    handled.push(body);
  }, {
    path: ":memory:",
    key: () => "lamp",
    parse: text,
    log: memoryLog(),
    ...more,
  });
  place.stack.defer(handler.close);
  return { handler, handled };
}

const NEVER = 3_600_000;
const byKey = (bodies) => Object.groupBy(bodies, (body) => body[0]);

/** Fifteen messages for each of five keys, which only their bodies tell. */
async function fiveKeys(place, isDown) {
  if (place.transport === "kafka") {
    await (await rawKafka(place)).create(place.topic, {}, { numPartitions: 1 });
  }
  const bodies = range(75).map((n) => `${n % 5}.${n}`);
  for (const body of bodies) await place.broker.send(place.topic, { body });
  return { bodies, ...lamp(place, isDown, { key: ({ body }) => body[0] }) };
}

testOn(
  TRANSPORTS,
  "in-order: those behind a don't-ack wait for it, and for no pause",
  async (place) => {
    // No pause ever ends. The first message alone comes again, at the cure, and
    // is then out of turn more often than the ration of repeats would allow.
    const cure = Promise.withResolvers();
    let failures = 15;
    const { bodies, handler, handled } = await fiveKeys(place, (body) => {
      if (body !== "1.1" || failures-- === 0) return false;
      throw new OutOfTurn("down", cure.promise);
    });
    const receiver = await place.listen(handler, {
      concurrency: 10,
      pause: NEVER,
    });
    await until("the other keys", () => handled.length === 60);
    await receiver.sees(75);
    assertEquals(byKey(handled)[1], undefined);
    cure.resolve();
    await until("all", () => handled.length === 75);
    assertEquals(byKey(handled), byKey(bodies));
    assertEquals(receiver.seen.length, 75 + 15 + 14);
  },
);

testOn(
  TRANSPORTS,
  "in-order: a stop waits for no line, and loses none of it",
  async (place) => {
    let down = true;
    const { bodies, handler, handled } = await fiveKeys(
      place,
      (body) => down && body === "1.1",
    );
    const options = { concurrency: 10, pause: NEVER, grace: NEVER };
    const first = await place.listen(handler, options);
    await until("the other keys", () => handled.length === 60);
    await first.stop();
    down = false;
    await place.listen(handler, options);
    await until("all", () => handled.length >= 75);
    assertEquals(byKey(handled), byKey(bodies));
  },
);

testOn(
  BROKERS,
  "in-order: equal bodies are different messages",
  async (place) => {
    let failures = 1;
    const { handler, handled } = lamp(place, () => failures-- > 0);
    await place.send("on", "off", "on", "dim");
    await place.listen(handler, { concurrency: 50 });
    await until("all four", () => handled.length === 4);
    assertEquals(handled, ["on", "off", "on", "dim"]);
  },
);

for (const ids of ["ids", "no ids"]) {
  testOn(
    ["rabbitmq"],
    `in-order outlasts three resets, with ${ids}`,
    async (place) => {
      let down = true;
      const { handler, handled } = lamp(place, () => down);
      const { via, cut } = await cuttable(place);
      const receiver = await place.listen(handler, { via, concurrency: 5 });
      const channel = await rawRabbit(place);
      for (const body of ["a", "b", "c"]) {
        const messageId = ids === "ids" ? body : undefined;
        channel.sendToQueue(place.topic, Buffer.from(body), { messageId });
      }
      for (const n of range(3)) {
        await receiver.sees(receiver.seen.length + 4);
        cut();
        await receiver.logs(/^waiting/, n + 1);
      }
      down = false;
      await until("all three", () => handled.length === 3);
      assertEquals(handled, ["a", "b", "c"]);
    },
  );
}

testOn(
  ["rabbitmq"],
  "in-order goes on past a message that expired",
  async (place) => {
    const channel = await rawRabbit(place);
    await channel.assertQueue(place.topic, { messageTtl: 1500 });
    const { handler, handled } = lamp(place, (body) => body === "stuck");
    const { via, cut } = await cuttable(place);
    const receiver = await place.listen(handler, { via });
    await place.send("stuck");
    await receiver.sees(1);
    await sleep(1600);
    cut();
    await receiver.logs(/^waiting/, 2);
    await place.send("next");
    await until("the next one", () => handled.includes("next"));
  },
);

testOn(["kafka"], "in-order parks a tombstone in its place", async (place) => {
  const tombstone = () => "deleted";
  let broken = true;
  const { handler, handled } = lamp(place, () => {
    if (broken) throw new Error("boom");
  }, { tombstone });
  await place.listen(handler, { tombstone });
  for (const body of ["on", null]) {
    await place.broker.send(place.topic, { body, key: "k" });
  }
  await until("both to be parked", () => handler.parked() === 2);
  broken = false;
  await handler.retry();
  assertEquals(handled, ["on", "deleted"]);
});
