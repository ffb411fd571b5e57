// SPDX-License-Identifier: MIT

// Every transport: a DLQ or wait queue that is gone, or that refuses the copy.

import { assertEquals } from "@std/assert";
import { text } from "../../../compose/harness/fakes.ts";
import { DeferMessageAction, RejectMessageAction } from "../public.ts";
import {
  BROKERS,
  range,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";
import { DELETE, REFUSE } from "../../../compose/harness/sabotage.ts";

for (
  const [suffix, Action] of [
    ["dlq", RejectMessageAction],
    ["retry.200", DeferMessageAction],
  ]
) {
  // A message that has been through the wait queue goes on to the DLQ, so
  // either way the DLQ shows whether the copy was stored.
  const handler = ({ body }) => body !== "next" && Promise.reject(new Action());
  const dead = async (place, count) =>
    (await place.letters(count)).map(({ body }) => text(body));

  testOn(
    TRANSPORTS,
    `no ack while the ${suffix} queue refuses`,
    async (place) => {
      const first = await place.listen(handler);
      await place.send("warm-up"); // So that we publish without declaring again.
      await first.logs(/^rejected/);
      await place.dlq().purge();
      const queue = `${place.topic}.${suffix}`;
      const cure = await REFUSE[place.transport](place, queue);
      await place.send("a", "next");
      await first.logs(/^not acked .*its copy was not stored/, 3);
      await first.stop();
      assertEquals(first.bodies().includes("next"), false);

      await cure();
      // The queue that stood in for ours has other arguments.
      if (place.transport === "rabbitmq") await DELETE.rabbitmq(place, queue);
      const second = await place.listen(handler);
      assertEquals(await dead(place, 1), ["a"]);
      assertEquals(second.bodies().slice(0, 2), ["a", "next"]);
    },
  );

  testOn(BROKERS, `a deleted ${suffix} queue is made again`, async (place) => {
    const receiver = await place.listen(handler);
    await place.send("x", "y", "z");
    await receiver.logs(/^rejected/, 3);
    await place.dlq().purge();
    await DELETE[place.transport](place, `${place.topic}.${suffix}`);
    await place.send(...range(5));
    await receiver.logs(/^rejected/, 3 + 5);
    const stored = new Set(await dead(place, 5));
    assertEquals(range(5).filter((n) => !stored.has(`${n}`)), []);
  });
}

testOn(
  BROKERS,
  "a receiver whose source is deleted says so, and goes on",
  async (place) => {
    const receiver = await place.listen();
    await place.send("before");
    await receiver.sees(1);
    await DELETE[place.transport](place, place.topic);
    await receiver.logs(/^reconnecting/);
    await receiver.logs(/^waiting/, 2);
    await place.send("after");
    await until("after", () => receiver.bodies().includes("after"));
  },
);
