// SPDX-License-Identifier: MIT

// Looking at a RabbitMQ DLQ, and taking from it.

import { assertEquals } from "@std/assert";
import { DeferMessageAction } from "../pump.ts";
import { testOn } from "./harness.ts";

const test = (name, body) => testOn(["rabbitmq"], name, body);

test("status finds round delays and steps, and others if told", async (place) => {
  const delays = [45_000, 77_777, 86_400_000];
  place.delaysUsed.add(320_000);
  await place.send(45_000, 45_000, 77_777, 300_000);
  const receiver = await place.listen(({ body }) => {
    throw new DeferMessageAction("later", { delay: +body });
  }, { delays });
  await receiver.logs(/^deferred/, 4);
  const waiting = async (more) =>
    (await place.dlq(more).status()).waiting.map((w) => [w.delay, w.count]);
  const [round, odd, step, empty] = [
    [45_000, 2],
    [77_777, 1],
    [320_000, 1],
    [86_400_000, 0],
  ];
  assertEquals(await waiting(), [round, step, empty]);
  assertEquals(await waiting({ delays }), [round, odd, step, empty]);
});
