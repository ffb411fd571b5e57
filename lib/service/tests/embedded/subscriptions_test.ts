// SPDX-License-Identifier: MIT

// The embedded queue, given a subscription that was written for a broker.

import { Buffer } from "node:buffer";
import { assertEquals, assertRejects } from "@std/assert";
import { DontAckAction, rejectMessageOnError } from "../../public.ts";
import {
  fail,
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";
import { connect } from "../../embedded/transport.ts";

const test = (name, body) => testOn(["embedded"], name, body);

test("as many handlers run as concurrency allows", async (place) => {
  for (const n of range(8)) {
    await place.broker.send(place.topic, { body: `${n}` });
  }
  const gate = Promise.withResolvers();
  const receiver = await place.listen(() => gate.promise, { concurrency: 5 });
  await receiver.sees(5);
  await sleep(100);
  const running = receiver.bodies();
  gate.resolve();
  assertEquals(running, ["1", "2", "3", "4", "5"]);
  await receiver.sees(8);
});

test("above a concurrency of 1, a don't-ack holds up its key alone", async (place) => {
  for (const body of ["a1", "a2", "b1", "b2"]) {
    await place.broker.send(place.topic, { body, key: body[0] });
  }
  const handled = [];
  await place.listen(({ body }) => {
    if (body === "a1" && handled.length < 2) throw new DontAckAction();
    handled.push(body);
  }, { concurrency: 2 });
  await until("all", () => handled.length === 4);
  assertEquals(handled, ["b1", "b2", "a1", "a2"]);
});

test("a group names the DLQ, and has its topic to itself", async (place) => {
  const { topic } = place;
  const group = "billing";
  const receiver = await place.listen(rejectMessageOnError(fail), { group });
  await place.send("a");
  await receiver.logs(/^rejected/);
  await receiver.stop();
  await assertRejects(() => place.dlq().list(), Error, `has no ${topic}.dlq`);

  const taken = `the group billing reads ${topic}`;
  for (const more of [{ group: "shipping" }, {}, { group, topic: "other" }]) {
    await assertRejects(() => place.start(fail, more).done, Error, taken);
  }
  const foreign = place.dlq({ group, topic: "other" });
  await assertRejects(() => foreign.purge(), Error, taken);
  assertEquals(await place.dlq({ group }).replay(), 1);
  await (await place.listen(() => {}, { group })).sees(1);
});

test("fromBeginning: false is refused only where it would skip", async (place) => {
  const more = { fromBeginning: false };
  await place.broker.send("old", { body: "" });
  const skipping = () => place.start(fail, { ...more, topic: "old" }).done;
  await assertRejects(skipping, Error, "start the receiver before you send");

  const first = place.start(() => {}, more);
  await place.send("a");
  await first.sees(1);
  await first.stop();
  await place.send("b"); // The group is no longer new.
  await (await place.listen(() => {}, more)).sees(1);
});

test("a tombstone reaches the handler", async (place) => {
  await place.broker.send(place.topic, { body: null, key: "k" });
  const receiver = await place.listen(() => {}, { tombstone: () => "gone" });
  await receiver.sees(1);
  assertEquals(receiver.bodies(), ["gone"]);
});

test("a slip in a broker's option is refused", async (place) => {
  const slips = [
    [{ group: "" }, "group must be a name"],
    [{ fromBeginning: "no" }, "fromBeginning must be true or false"],
    [{ bindings: [{ exchange: "a" }] }, "pattern must be text"],
    [{ deliveryLimit: 0 }, "deliveryLimit must be a whole number"],
  ];
  for (const [more, mistake] of slips) {
    await assertRejects(() => place.start(fail, more).done, Error, mistake);
  }
});

test("a published message reaches each bound topic once, with its route", async (place) => {
  const bound = (topic, ...patterns) =>
    place.listen(() => {}, {
      topic,
      bindings: patterns.map((pattern) => ({ exchange: "shop", pattern })),
      deliveryLimit: 5,
    });
  const all = await bound("all", "#", "order.*");
  const paid = await bound("paid", "*.paid");
  const publish = (...route) => place.broker.publish(...route, { body: "" });
  await publish("shop", "order.sent");
  await publish("shop", "order.paid");
  await assertRejects(() => publish("shoq", "a"), Error, "no queue is bound");
  await Promise.all([all.sees(2), paid.sees(1)]);
  const routes = ({ seen }) =>
    seen.map(({ envelope }) => `${envelope.exchange} ${envelope.routingKey}`);
  assertEquals(routes(all), ["shop order.sent", "shop order.paid"]);
  assertEquals(routes(paid), ["shop order.paid"]);
});

testOn(
  ["rabbitmq"],
  "embedded patterns match as RabbitMQ's do",
  async (place) => {
    const patterns = "|a|*|#|a.*|a.#|#.b|*.#|#.#|a.#.b|#.*.b|*.*.#|a..b|a*";
    const keys = "|a|b|a.b|a.|a..b|a.b.b|c.a.b|ab|.";
    await using queue = await connect({ path: ":memory:" });
    const channel = await rawRabbit(place);
    const { queue: bound } = await channel.assertQueue("", { exclusive: true });
    let returned;
    channel.on("return", () => returned = true);
    for (const [n, pattern] of patterns.split("|").entries()) {
      const exchange = `${place.topic}.${n}`;
      await channel.assertExchange(exchange, "topic", { autoDelete: true });
      await channel.bindQueue(bound, exchange, pattern);
      place.start(() => {}, { via: queue, bindings: [{ exchange, pattern }] });
      for (const key of keys.split("|")) {
        returned = false;
        channel.publish(exchange, key, Buffer.of(), { mandatory: true });
        await channel.waitForConfirms();
        const refused = await queue.publish(exchange, key, { body: "" })
          .then(() => false, () => true);
        assertEquals(refused, returned, `"${pattern}" and "${key}"`);
      }
    }
  },
);
