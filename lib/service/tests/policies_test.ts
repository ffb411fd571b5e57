// SPDX-License-Identifier: MIT

// A RabbitMQ with an operator: policies, permissions and tighter limits.

import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { deferMessageOnError, DontAckAction } from "../pump.ts";
import { memoryLog } from "./fakes.ts";
import { fail, newPlace, range, until } from "./harness.ts";
import { OwnBroker } from "./own-brokers.ts";
import { rawRabbit } from "./raw.ts";

const rabbit = new OwnBroker("rabbitmq");

Deno.test.beforeAll(async () => {
  rabbit.instance.settings = {
    max_message_size: "100000",
    channel_tick_interval: "200",
  };
  await rabbit.start();
  const policy = {
    pattern: ".*",
    "apply-to": "queues",
    definition: { "delivery-limit": 5 },
  };
  await until(
    "a policy",
    () =>
      rabbit.manage("policies/%2F/limit", policy).then(() => true, () => false),
  );
});
Deno.test.afterAll(() => rabbit[Symbol.asyncDispose]());

function test(name, body) {
  Deno.test(`rabbitmq with policies: ${name}`, async () => {
    await using place = await newPlace("rabbitmq", rabbit.address);
    await body(place);
  });
}

async function userWith(place, permissions) {
  const name = crypto.randomUUID();
  await rabbit.manage(`users/${name}`, { password: "secret", tags: "" });
  await rabbit.manage(`permissions/%2F/${name}`, {
    configure: "^$",
    write: "^$",
    read: "^$",
    ...permissions,
  });
  return await place.connect({ url: `amqp://${name}:secret@${rabbit.where}` });
}

test("the policy does drop a message that is nacked", async (place) => {
  await place.send("a");
  const channel = await rawRabbit(place);
  for (const _ of range(6)) {
    channel.nack(await until("it", () => channel.get(place.topic)));
  }
  assertEquals(await channel.get(place.topic), false);
});

test("don't-ack uses up no deliveries", async (place) => {
  await place.send("stuck", "behind");
  const receiver = await place.listen(({ body, attempt }) => {
    if (body === "stuck" && attempt < 30) throw new DontAckAction();
  }, { pause: 5 });
  await receiver.sees(31);
  assertEquals(receiver.bodies(), [...Array(30).fill("stuck"), "behind"]);
});

test("nor does one that outlasts the consumer timeout", async (place) => {
  const args = { "x-queue-type": "quorum", "x-consumer-timeout": 500 };
  await (await rawRabbit(place)).assertQueue(place.topic, { arguments: args });
  await place.send("stuck", "behind");
  let stuck = true;
  const receiver = await place.listen(() =>
    stuck && Promise.reject(new DontAckAction())
  );
  await receiver.sees(80); // Time for more than six timeouts.
  assertEquals(
    receiver.lines.filter((line) => /^reconnecting.*timed out/.test(line))
      .length,
    2,
  );
  assertEquals(new Set(receiver.bodies()), new Set(["stuck"]));
  stuck = false;
  await until("the next", () => receiver.bodies().includes("behind"));
});

test("looking uses up no deliveries, even when it is killed", async (place) => {
  await place.fill(5);
  const order = async () => (await place.dlq().list()).map(({ id }) => +id);
  for (const _ of range(8)) {
    const viewer = place.script("reject:dlq");
    await viewer.prints(/^dead letter/, 5);
    await viewer.stop("SIGKILL");
  }
  for (const _ of range(8)) {
    assertEquals(await order(), range(5));
    await assertRejects(
      () => place.dlq().replay({ id: "9" }),
      Error,
      "has the id",
    );
  }
});

test("the permissions that the manual lists are enough", async (place) => {
  const ours = `^${place.topic}(\\.dlq|\\.retry\\.\\d+)?$`;
  const via = await userWith(place, {
    configure: ours,
    read: ours,
    write: "^amq\\.default$",
  });
  const receiver = await place.listen(deferMessageOnError(fail), { via });
  await via.send(place.topic, { body: "a" });
  await receiver.logs(/^rejected/);
  assertEquals(
    await via.deadLetters({ topic: place.topic, log: memoryLog() }).replay(),
    1,
  );
});

test("without configure, it says what to create, and then works", async (place) => {
  const { topic } = place;
  const via = await userWith(place, {
    read: `^${topic}`,
    write: "^amq\\.default$",
  });
  await assertRejects(
    () => via.send(topic, { body: "a" }),
    Error,
    "Have these created",
  );
  const { message } = await assertRejects(
    () => place.start(fail, { via }).done,
    Error,
  );
  const channel = await rawRabbit(place);
  const wanted = [...message.matchAll(/(\S+) ({.*?})/g)];
  assertEquals(
    wanted.map(([, name]) => name),
    ["", ".dlq", ".retry.200"].map((s) => topic + s),
  );
  for (const [, name, json] of wanted) {
    await channel.assertQueue(name, { arguments: JSON.parse(json) });
  }

  const receiver = await place.listen(deferMessageOnError(fail), { via });
  await via.send(topic, { body: "a" });
  await receiver.logs(/^rejected/);
  const dlq = via.deadLetters({ topic, log: memoryLog() });
  assertEquals([(await dlq.list()).length, await dlq.replay()], [1, 1]);
});

test("without write, the refusal names what is refused", async (place) => {
  await place.send("a");
  const via = await userWith(place, { read: ".*" });
  const { message } = await assertRejects(
    () => via.send(place.topic, { body: "b" }),
    Error,
    place.topic,
  );
  assertMatch(message, /write access to exchange 'amq.default'.*refused/);
});

test("a body over a lower limit fails alone", async (place) => {
  const bodies = [...range(20).map(String), "x".repeat(200_000), "last"];
  const results = await Promise.allSettled(
    bodies.map((body) => place.broker.send(place.topic, { body })),
  );
  assertEquals(results.flatMap(({ reason }, i) => reason ? [i] : []), [20]);
  assertMatch(
    results[20].reason.message,
    /larger than configured max size 100000/,
  );
  const receiver = await place.listen();
  await until("all", () => new Set(receiver.bodies()).size === 21);
  assert(receiver.bodies().includes("last"));
});
