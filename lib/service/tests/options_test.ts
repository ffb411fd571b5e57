// SPDX-License-Identifier: MIT

// Every transport: an option that would be ignored is refused.

import { assertRejects, assertThrows } from "@std/assert";
import { BROKERS, testOn, TRANSPORTS } from "../../../compose/harness/place.ts";

testOn(TRANSPORTS, "an unknown option is refused by name", async (place) => {
  await assertRejects(
    () => place.connect({ prefech: 5 }),
    TypeError,
    "unknown option prefech",
  );
  const start = (more) => () => place.start(() => {}, more).done;
  await assertRejects(
    start({ retries: 3 }),
    TypeError,
    "unknown option retries",
  );
  const fromBeginning = place.transport === "rabbitmq" ? false : "false";
  await assertRejects(start({ fromBeginning }), TypeError, "fromBeginning");
});

testOn(BROKERS, "another broker's feature is refused", async (place) => {
  const { transport, topic, broker } = place;
  const foreign = [
    ["kafka", { tombstone: () => "" }, "tombstone is for Kafka"],
    ["kafka", { fromBeginning: false }, "fromBeginning is for Kafka"],
    ["kafka", { group: "billing" }, "group is for Kafka"],
    ["rabbitmq", { bindings: [] }, "bindings is for RabbitMQ"],
    ["rabbitmq", { deliveryLimit: 5 }, "deliveryLimit is for RabbitMQ"],
  ].filter(([owner]) => owner !== transport);
  for (const [, option, error] of foreign) {
    const { done } = place.start(() => {}, option);
    await assertRejects(() => done, TypeError, error);
    assertThrows(() => place.dlq(option), TypeError, error);
  }
  const routed = { body: "", exchange: "events", routingKey: "a.b" };
  await assertRejects(() => broker.send(topic, routed), TypeError, "publish(");
  if (transport === "rabbitmq") return;
  const publish = () => broker.publish("events", "a.b", { body: "" });
  await assertRejects(publish, TypeError, "has no exchanges");
});
