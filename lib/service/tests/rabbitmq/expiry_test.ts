// SPDX-License-Identifier: MIT

// A message that RabbitMQ itself moves from its source to the DLQ.

import { Buffer } from "node:buffer";
import { assertEquals } from "@std/assert";
import { testOn, until } from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";
import { DeferMessageAction } from "../../public.ts";

testOn(
  ["rabbitmq"],
  "a retry, then a replay, that expires keeps its first route",
  async (place) => {
    const { topic } = place;
    const channel = await rawRabbit(place);
    await channel.assertQueue(topic, {
      messageTtl: 1500,
      deadLetterExchange: "amq.direct",
      deadLetterRoutingKey: `${topic}.dead`,
    });
    const bindings = [{ exchange: "amq.topic", pattern: `${topic}.*` }];
    const first = await place.listen(() => {
      first.stop();
      throw new DeferMessageAction();
    }, { bindings, delays: [1000] });
    await channel.bindQueue(`${topic}.dlq`, "amq.direct", `${topic}.dead`);
    const route = ["amq.topic", `${topic}.paid`];
    await place.broker.publish(...route, { body: "a" });

    const routeOf = ({ exchange, routingKey }) => [exchange, routingKey];
    async function expiredRoute() {
      await until(
        "the letter",
        async () => (await channel.checkQueue(`${topic}.dlq`)).messageCount,
      );
      return routeOf((await place.dlq().list())[0]);
    }
    assertEquals(await expiredRoute(), route);
    await place.dlq().replay();
    assertEquals(await expiredRoute(), route);

    const second = await place.listen();
    await place.dlq().replay();
    await second.sees(1);
    assertEquals(routeOf(second.seen[0].envelope), route);
  },
);

testOn(
  ["rabbitmq"],
  "a letter that came through a delay queue has its route from there",
  async (place) => {
    const { topic } = place;
    const channel = await rawRabbit(place);
    const route = ["amq.topic", `${topic}.due`];
    const { queue: delay } = await channel.assertQueue("", {
      exclusive: true,
      messageTtl: 0,
      deadLetterExchange: route[0],
      deadLetterRoutingKey: route[1],
    });
    await channel.assertQueue(`${topic}.dlq`);
    await channel.assertQueue(topic, {
      deadLetterExchange: "",
      deadLetterRoutingKey: `${topic}.dlq`,
    });
    await channel.bindQueue(topic, ...route);
    channel.sendToQueue(delay, Buffer.from("a"));
    channel.reject(await until("it", () => channel.get(topic)), false);
    await until("the letter", () => place.dlq().replay());

    const receiver = await place.listen();
    await receiver.sees(1);
    const { exchange, routingKey } = receiver.seen[0].envelope;
    assertEquals([exchange, routingKey], route);
  },
);
