// SPDX-License-Identifier: MIT

// Every transport: what a service is told, and what it may not ask of a broker.

import { assert, assertEquals, assertRejects } from "@std/assert";
import { DeferMessageAction, DontAckAction } from "../pump.ts";
import { asText } from "../text.ts";
import { cuttable } from "./cuttable.ts";
import { text } from "../../../compose/harness/fakes.ts";
import {
  BROKERS,
  fail,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";

testOn(
  TRANSPORTS,
  "onState tells each change, and its cause",
  async (place) => {
    const states = [];
    const onState = (state, cause) => states.push([state, cause?.message]);
    await (await place.listen(() => {}, { onState })).stop();
    await place.send("a");
    await assertRejects(
      () => place.start(fail, { onState }).done,
      Error,
      "boom",
    );
    const started = [["connecting", undefined], ["receiving", undefined]];
    assertEquals(states, [
      ...[...started, ["stopped", undefined]],
      ...[...started, ["stopped", "boom"]],
    ]);
  },
);

testOn(
  BROKERS,
  "onState follows a reconnect, though it throws",
  async (place) => {
    const [states, causes] = [[], []];
    const { via, cut } = await cuttable(place);
    const receiver = await place.listen(() => {}, {
      via,
      onState(state, cause) {
        states.push(state);
        causes.push(cause);
        throw new Error("a bug in the probe");
      },
    });
    cut();
    await until("the reconnect", () => states.length === 4);
    assertEquals(states, [
      "connecting",
      "receiving",
      "reconnecting",
      "receiving",
    ]);
    assert(causes[2] !== undefined);
    await receiver.logs(/^onState failed: a bug in the probe/, 4);
    await place.send("a");
    await receiver.sees(1);
  },
);

testOn(TRANSPORTS, "deferrals leaves out the don't-acks", async (place) => {
  const exits = [DontAckAction, DeferMessageAction, DontAckAction];
  const outcomes = [];
  const receiver = await place.listen(() => {
    if (exits.length > 0) throw new (exits.shift())();
  }, { onOutcome: ({ topic, attempt }) => outcomes.push([topic, attempt]) });
  await place.send("a");
  await until("four outcomes", () => outcomes.length === 4);
  assertEquals(receiver.seen.map(({ deferrals }) => deferrals), [0, 0, 1, 1]);
  assertEquals(outcomes, [1, 2, 2, 3].map((n) => [place.topic, n]));
});

testOn(
  TRANSPORTS,
  "parse can read a header, and harms no copy",
  async (place) => {
    const headers = { Type: "shout" };
    await place.broker.send(place.topic, { body: "hi", headers });
    const receiver = await place.listen(() => {
      throw new DeferMessageAction();
    }, {
      parse(body, { headers }) {
        const shout = asText(headers.Type) === "shout";
        delete headers.Type;
        return shout ? text(body).toUpperCase() : text(body);
      },
    });
    await receiver.sees(2);
    assertEquals(receiver.bodies(), ["HI", "HI"]);
  },
);

testOn(BROKERS, "another broker's feature is refused", async (place) => {
  const { transport, topic, broker } = place;
  const foreign = [
    ["kafka", { tombstone: () => "" }, "tombstone is for Kafka"],
    ["kafka", { fromBeginning: false }, "fromBeginning is for Kafka"],
    ["rabbitmq", { bindings: [] }, "bindings is for RabbitMQ"],
    ["rabbitmq", { deliveryLimit: 5 }, "deliveryLimit is for RabbitMQ"],
  ].filter(([owner]) => owner !== transport);
  for (const [, option, error] of foreign) {
    const { done } = place.start(() => {}, option);
    await assertRejects(() => done, TypeError, error);
  }
  const routed = { body: "", exchange: "events", routingKey: "a.b" };
  await assertRejects(() => broker.send(topic, routed), TypeError, "publish(");
  if (transport === "rabbitmq") return;
  const publish = () => broker.publish("events", "a.b", { body: "" });
  await assertRejects(publish, TypeError, "has no exchanges");
});

testOn(TRANSPORTS, "a whole envelope can be sent on", async (place) => {
  const receiver = await place.listen(async ({ body, envelope }) => {
    if (body === "again") return;
    await place.broker.send(place.topic, { ...envelope, body: "again" });
  });
  await place.send("a");
  await receiver.sees(2);
  assertEquals(receiver.seen[1].id, receiver.seen[0].id);
});
