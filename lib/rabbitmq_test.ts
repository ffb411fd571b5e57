// SPDX-License-Identifier: MIT

import { assert, assertEquals } from "@std/assert";
import type { ConsumeMessage } from "amqplib";
import { fromMessage, propertiesOfCopy } from "./rabbitmq.ts";

const message = (properties: object, fields: object = {}) =>
  ({
    fields: { exchange: "", routingKey: "orders", ...fields },
    properties,
  }) as ConsumeMessage;

const STAMPS = {
  OriginalExchange: "first",
  OriginalRoutingKey: "first.key",
  HandledCount: 2,
  ReplayCount: 3,
};

Deno.test("our headers count only on our own retries and replays", () => {
  const read = (OriginalTopic: string, fields?: object) =>
    fromMessage(
      "orders",
      message({ headers: { ...STAMPS, OriginalTopic } }, fields),
    ).headers;
  assertEquals(read("orders"), { ...STAMPS, OriginalTopic: "orders" });
  assertEquals(read("payments"), {
    OriginalTopic: "payments",
    OriginalExchange: "",
    OriginalRoutingKey: "orders",
  });
  assertEquals(read("orders", { exchange: "shop", routingKey: "new" }), {
    OriginalTopic: "orders",
    OriginalExchange: "shop",
    OriginalRoutingKey: "new",
  });
});

Deno.test("an id that we make up is new at each delivery, and a copy keeps it", () => {
  const [first, again] = [message({}), message({})];
  const { id } = fromMessage("orders", first);
  assert(fromMessage("orders", again).id !== id);
  assertEquals(propertiesOfCopy(first, {}).messageId, id);
});

Deno.test("a copy doesn't expire, and doesn't name the sender's user", () => {
  const original = message({ expiration: "5", userId: "them", priority: 9 });
  assertEquals(propertiesOfCopy(original, { a: 1 }), {
    priority: 9,
    headers: { a: 1 },
  });
});

Deno.test("the queue's count is used only for a redelivery", () => {
  const count = (headers: object, redelivered: boolean) =>
    fromMessage("orders", message({ headers }, { redelivered })).redeliveries;
  assertEquals(count({ "x-delivery-count": 4 }, false), 0);
  assertEquals(count({ "x-delivery-count": 4 }, true), 4);
  assertEquals(
    count({ "x-delivery-count": 1, "x-acquired-count": 4 }, true),
    4,
  );
});
