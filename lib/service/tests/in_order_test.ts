// SPDX-License-Identifier: MIT

// inOrder, when a message that was not acked has duplicates, or never comes again.

import { Buffer } from "node:buffer";
import { assertEquals } from "@std/assert";
import { DontAckAction } from "../pump.ts";
import { inOrder } from "../recipes/in-order.ts";
import { cuttable } from "./cuttable.ts";
import { memoryLog, text } from "../../../compose/harness/fakes.ts";
import {
  BROKERS,
  range,
  sleep,
  testOn,
  until,
} from "../../../compose/harness/place.ts";
import { rawRabbit } from "../../../compose/harness/raw.ts";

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
