// SPDX-License-Identifier: MIT

// A replay that lasts longer than a broker's own time limits.

import { assertEquals, assertRejects } from "@std/assert";
import { OwnBroker } from "../../../compose/harness/own-brokers.ts";
import { newPlace, until } from "../../../compose/harness/place.ts";
import { rawRabbit } from "../../../compose/harness/raw.ts";

/** Replays 30 letters in as many seconds, while another call wants them. */
async function replaySlowly(place, filter) {
  const all = await place.fill(30);
  let looked = 0;
  const slow = place.dlq({ onProgress: () => looked++ })
    .replay({ ...filter, rate: 1 });
  await until("the lock", () => looked > 0);
  await Promise.all([
    slow.then((count) => assertEquals(count, 30)),
    assertRejects(() => place.dlq().purge(), Error, "another"),
  ]);
  const receiver = await place.listen();
  await receiver.sees(30);
  assertEquals(receiver.bodies().sort(), all);
  assertEquals((await place.dlq().counts()).letters, 0);
}

Deno.test("rabbitmq: a slow replay outlasts the consumer timeout", async () => {
  await using own = new OwnBroker("rabbitmq");
  own.instance.settings = { channel_tick_interval: "200" };
  await own.start();
  await Promise.all([{}, { where: () => true }].map(async (filter) => {
    await using place = await newPlace("rabbitmq", own.address);
    await (await rawRabbit(place)).assertQueue(`${place.topic}.dlq`, {
      arguments: { "x-queue-type": "quorum", "x-consumer-timeout": 20_000 },
    });
    await replaySlowly(place, filter);
  }));
});

Deno.test("kafka: a slow replay outlasts its session and idle sockets", async () => {
  await using own = new OwnBroker("kafka");
  own.instance.settings = { "connections.max.idle.ms": "4000" };
  await own.start();
  const consumer = { sessionTimeout: 6000 };
  await using place = await newPlace("kafka", { ...own.address, consumer });
  await replaySlowly(place, {});
});
