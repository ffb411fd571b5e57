// SPDX-License-Identifier: MIT

// RabbitMQ queues that someone else has declared.

import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { deferMessageOnError, DontAckAction } from "../../public.ts";
import { fail, range, testOn } from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";
import { cuttable } from "../cuttable.ts";

const test = (name, body) => testOn(["rabbitmq"], name, body);

const THEIRS = {
  "a classic queue": () => ({}),
  "a plain quorum queue": () => ({ "x-queue-type": "quorum" }),
  "a queue with its own dead-lettering": (topic) => ({
    "x-queue-type": "quorum",
    "x-delivery-limit": 3,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": `${topic}.dlq`,
  }),
};

for (const [kind, argumentsFor] of Object.entries(THEIRS)) {
  test(`${kind} is used as it is`, async (place) => {
    const channel = await rawRabbit(place);
    await channel.assertQueue(place.topic, {
      arguments: argumentsFor(place.topic),
    });
    await channel.assertQueue(`${place.topic}.dlq`);
    await place.send("stuck", "failing");
    const receiver = await place.listen(
      deferMessageOnError(({ body, attempt }) => {
        if (body === "failing") return fail();
        if (attempt <= 30) throw new DontAckAction();
      }),
      { pause: 5 },
    );
    await receiver.logs(/^rejected/);
    assertEquals(receiver.bodies(), [
      ...Array(31).fill("stuck"),
      "failing",
      "failing",
    ]);
    assertEquals(await place.dlq().replay(), 1);
    await receiver.logs(/^rejected/, 2);
  });
}

test("a DLQ or wait queue that would lose copies is refused", async (place) => {
  const channel = await rawRabbit(place);
  for (
    const [suffix, options] of [["retry.200", {}], ["dlq", {
      autoDelete: true,
    }]]
  ) {
    await channel.deleteQueue(`${place.topic}.${suffix}`);
    await channel.assertQueue(`${place.topic}.${suffix}`, options);
    const { message } = await assertRejects(
      () => place.start().done,
      Error,
      "could lose messages",
    );
    assert(message.includes(`${place.topic}.${suffix}`));
    assertMatch(message, /delete it, and start again/);
  }
});

test("a message that kills the process can be rejected on its count", async (place) => {
  // Its delivery limit would drop the message at the fifth delivery.
  const args = { "x-queue-type": "quorum", "x-delivery-limit": 3 };
  await (await rawRabbit(place)).assertQueue(place.topic, { arguments: args });
  await place.send(JSON.stringify({ n: 1, fate: "deadly", failures: 7 }));
  for (const _ of range(7)) {
    assertEquals(await place.worker({ delays: [] }).exited, -1);
  }
  await place.worker({ delays: [] }).prints(/^rejected .*delivered 8 times/);
});

test("a DLQ that drops letters is said to, once", async (place) => {
  const channel = await rawRabbit(place);
  const dlq = `${place.topic}.dlq`;
  const quorum = { "x-queue-type": "quorum" };
  const { via, cut } = await cuttable(place);
  const cases = [
    [{ "x-max-length": 5, "x-overflow": "reject-publish" }],
    [{ "x-message-ttl": 60_000 }, "x-message-ttl=60000"],
    [{ ...quorum, "x-max-length-bytes": 900 }, "x-max-length-bytes=900"],
    [{ ...quorum, "x-expires": 90_000 }, "x-expires=90000"],
  ];
  for (const [args, said] of cases) {
    await channel.deleteQueue(dlq);
    await channel.assertQueue(dlq, { arguments: args });
    const receiver = await place.listen(() => {}, { via });
    if (args["x-expires"]) {
      cut();
      await receiver.logs(/^waiting/, 2);
    }
    await receiver.stop();
    const warnings = receiver.lines.filter((line) => /will delete/.test(line));
    const expected = said ? [`${dlq} has ${said}`] : [];
    assertEquals(warnings.map((line) => line.split(",")[0]), expected);
  }
});
