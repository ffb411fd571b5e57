// SPDX-License-Identifier: MIT

// What `send` stores, and what it says that it stored.

import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { range, testOn } from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { DELETE } from "../../../../compose/harness/sabotage.ts";
import { proxied } from "./proxy.ts";

const test = (name, body) => testOn(["kafka"], name, body);

test("a record that is too large fails alone", async (place) => {
  const send = (body) => place.broker.send(place.topic, { body, key: "k" });
  const results = await Promise.allSettled(
    ["a", randomBytes(2_000_000), "b"].map(send),
  );
  assertEquals(results.map(({ status }) => status[0]).join(""), "frf");
  assertMatch(
    results[1].reason.message,
    new RegExp(`in ${place.topic}: .*larger than`),
  );
  const receiver = await place.listen();
  await receiver.sees(2);
  assertEquals(receiver.bodies(), ["a", "b"]);
});

test("send returns the id that was stored", async (place) => {
  const send = (more) =>
    place.broker.send(place.topic, { body: "a", key: "k", ...more });
  const ids = [
    await send({ headers: { MessageId: "header" } }),
    await send({ headers: { MessageId: Buffer.from("bytes") } }),
    await send({ id: "given", headers: { MessageId: "forwarded" } }),
    await send({ headers: { MessageId: "" } }),
    await send({ headers: { MessageId: undefined } }),
  ];
  assertEquals(ids.slice(0, 3), ["header", "bytes", "given"]);
  const receiver = await place.listen();
  await receiver.sees(ids.length);
  assertEquals(receiver.seen.map(({ id }) => id), ids);
});

test("kafkajs's producer options count", async (place) => {
  const producer = { idempotent: true, createPartitioner: () => () => 2 };
  const via = await place.connect({ producer });
  await via.send(place.topic, { body: "a" });
  const consumer = (await rawKafka(place)).kafka
    .consumer({ groupId: place.topic, maxWaitTimeInMs: 20 });
  place.stack.defer(() => consumer.disconnect());
  await consumer.subscribe({ topic: place.topic, fromBeginning: true });
  const { partition, message } = await new Promise((eachMessage) =>
    consumer.run({ eachMessage })
  );
  assertEquals(partition, 2);
  assert(+message.batchContext.producerId >= 0);
});

test("many sends to a deleted topic make it again once", async (place) => {
  const { proxy, via } = await proxied(place);
  const send = (n) => via.send(place.topic, { body: `${n}` });
  await send(0);
  await DELETE.kafka(place, place.topic);
  await Promise.all(range(300).map(send));
  assert(proxy.sockets.length < 50, `${proxy.sockets.length} sockets`);
});
