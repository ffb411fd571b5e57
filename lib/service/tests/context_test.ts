// SPDX-License-Identifier: MIT

// A handler's async context, in which tracing and loggers keep their state.

import { AsyncLocalStorage } from "node:async_hooks";
import { assertEquals } from "@std/assert";
import {
  range,
  sleep,
  testOn,
  TRANSPORTS,
} from "../../../compose/harness/place.ts";

testOn(TRANSPORTS, "no handler inherits another's context", async (place) => {
  const storage = new AsyncLocalStorage();
  const inherited = [];
  // More than Kafka runs at once, so that acks release some of them.
  const count = place.transport === "kafka" ? 9000 : 50;
  await Promise.all(
    range(count).map((n) => place.broker.send(place.topic, { body: `${n}` })),
  );
  const receiver = await place.listen(async ({ body }) => {
    if (storage.getStore()) inherited.push(body);
    storage.enterWith(body);
    await sleep(1);
  }, { concurrency: place.transport === "kafka" ? 10_000 : 4 });
  await receiver.sees(count);
  assertEquals(inherited, []);
});
