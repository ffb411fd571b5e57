// SPDX-License-Identifier: MIT

// RabbitMQ's exchanges, bindings and reply queues.

import { Buffer } from "node:buffer";
import { assertEquals, assertMatch, assertRejects } from "@std/assert";
import { deferMessageOnError } from "../../public.ts";
import {
  fail,
  range,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";

const test = (name, body) => testOn(["rabbitmq"], name, body);

test("the route is as first published, and a retry takes no other", async (place) => {
  const channel = await rawRabbit(place);
  const { topic } = place;
  const receiver = await place.listen(deferMessageOnError(fail));
  const { queue: other } = await channel.assertQueue("", { exclusive: true });
  await channel.assertExchange(topic, "topic", { autoDelete: true });
  for (const queue of [topic, other]) {
    await channel.bindQueue(queue, topic, "#");
  }
  const headers = { OriginalRoutingKey: "forwarded" };
  channel.publish(topic, "order.paid", Buffer.from("a"), {
    headers,
    CC: "also",
  });
  await receiver.logs(/^rejected/);
  const letters = [...await place.dlq().list(), ...await place.dlq().list()];
  await place.dlq().replay();
  await receiver.sees(4);
  for (
    const { exchange, routingKey } of [
      ...letters,
      ...receiver.seen.map((m) => m.envelope),
    ]
  ) {
    assertEquals([exchange, routingKey], [topic, "order.paid"]);
  }
  assertEquals((await channel.checkQueue(other)).messageCount, 1);
});

test("a letter that RabbitMQ dead-lettered keeps its route and x-death", async (place) => {
  const channel = await rawRabbit(place);
  const { topic } = place;
  const dlq = `${topic}.dlq`;
  await channel.assertQueue(topic, {
    deadLetterExchange: "",
    deadLetterRoutingKey: dlq,
  });
  await channel.assertQueue(dlq, { arguments: { "x-queue-type": "quorum" } });
  await channel.bindQueue(topic, "amq.direct", topic);
  channel.publish("amq.direct", topic, Buffer.from("a"), { expiration: 1 });
  await until(
    "a letter",
    async () => (await channel.checkQueue(dlq)).messageCount,
  );
  const [{ id }] = await place.dlq().list(); // It came with no id.
  for (const _ of range(3)) {
    assertEquals((await place.dlq().list({ id }))[0].exchange, "amq.direct");
  }
  await place.dlq().replay({ id });
  const receiver = await place.listen();
  await receiver.sees(1);
  assertEquals(receiver.seen[0].envelope.exchange, "amq.direct");
});

test("a reply reaches an exclusive queue, and makes none", async (place) => {
  const { topic, broker } = place;
  const [asker, other] = [await rawRabbit(place), await rawRabbit(place)];
  const replies = [];
  const keep = ({ content }) => replies.push(`${content}`);
  const queues = ["amq.rabbitmq.reply-to"];
  for (const name of ["", `${topic}.a`, `${topic}.b`]) {
    queues.push((await asker.assertQueue(name, { exclusive: true })).queue);
  }
  for (const replyTo of queues) {
    await asker.consume(replyTo, keep, { noAck: true });
  }
  const receiver = await place.listen();
  for (const replyTo of queues) {
    asker.sendToQueue(topic, Buffer.of(), { replyTo });
  }
  await receiver.sees(4);
  const names = receiver.seen.map((m) => m.envelope.properties.replyTo);
  // The last has no reply before its client goes.
  for (const name of names.slice(0, 3)) await broker.send(name, { body: "hi" });
  const stranger = await place.connect(); // It has not seen the request.
  await stranger.send(names[2], { body: "hi" });
  await until("the replies", () => replies.length === 4);

  await new Promise((closed) => asker.connection.close(closed));
  for (const name of names.slice(1)) {
    await until("its queue to go", async () => {
      const channel = (await rawRabbit(place)).on("error", () => {});
      return channel.checkQueue(name).catch((e) => /no queue/.test(e.message));
    });
  }
  const late = [...names.slice(1).map((n) => [broker, n]), [
    stranger,
    names[2],
  ]];
  for (const [via, name] of [...late, ...late]) {
    await assertRejects(
      () => via.send(name, { body: "hi" }),
      Error,
      "has gone",
    );
  }
  for (const name of names.slice(2)) {
    await other.assertQueue(name, { exclusive: true }); // The name is free.
  }
});

test("bindings bring messages, and publish says if none took one", async (place) => {
  const { topic, broker } = place;
  const exchange = `${topic}.events`;
  const bindings = [{ exchange, pattern: "order.*" }];
  await assertRejects(
    () => place.start(fail, { bindings }).done,
    Error,
    `the exchange ${exchange} doesn't exist`,
  );
  const channel = await rawRabbit(place);
  await channel.assertExchange(exchange, "topic");
  place.stack.defer(() => channel.deleteExchange(exchange));
  const receiver = await place.listen(() => {}, { bindings });

  const routes = [[exchange, "order.paid"], [exchange, "x"], [
    `${topic}.no`,
    "",
  ]];
  const results = await Promise.allSettled(
    range(30).map((n) => broker.publish(...routes[n % 3], { body: `${n}` })),
  );
  results.forEach(({ reason }, i) => {
    const expected = [/no queue is bound/, /no exchange/, /^$/][i % 3];
    assertMatch(reason?.message ?? "", expected);
  });
  await receiver.sees(10);

  await channel.deleteQueue(topic);
  await receiver.logs(/^created the queue .* again/);
  await receiver.logs(/^waiting/, 2);
  await broker.publish(exchange, "order.sent", { body: "last" });
  await receiver.sees(11);
  assertEquals(receiver.bodies(), [
    ...range(10).map((n) => `${3 * n}`),
    "last",
  ]);
  assertEquals(receiver.seen[10].envelope.routingKey, "order.sent");
});

test("one id, routed apart: what no queue took is never confirmed", async (place) => {
  const { topic, broker } = place;
  const channel = await rawRabbit(place);
  await channel.assertQueue(topic);
  await channel.bindQueue(topic, "amq.headers", "", { to: topic });
  const results = await Promise.allSettled(
    [topic, "nobody", topic, "nobody"].map((to) =>
      broker.publish("amq.headers", "", { id: "1", body: "", headers: { to } })
    ),
  );
  assertMatch(results.map(({ status }) => status[0]).join(""), /^.r.r$/);
});

test("a slip in RabbitMQ's own options is refused", async (place) => {
  const slips = [
    [{ bindings: { exchange: "a", pattern: "" } }, "must be a list"],
    [{ bindings: [{ exchange: "a", routingKey: "b" }] }, "unknown option"],
    [{ bindings: [{ exchange: "a" }] }, "pattern must be text"],
    [{ bindings: [{ exchange: "", pattern: "" }] }, "exchange must be a name"],
    [{ deliveryLimit: 0 }, "deliveryLimit must be a whole number"],
  ];
  for (const [more, mistake] of slips) {
    await assertRejects(() => place.start(fail, more).done, Error, mistake);
  }
  const key = "k".repeat(256);
  const publish = () => place.broker.publish("amq.topic", key, { body: "" });
  await assertRejects(publish, Error, "255 bytes");
});
