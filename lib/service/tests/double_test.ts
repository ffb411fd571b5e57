// SPDX-License-Identifier: MIT

// The same code gets the same values from the test double as from a broker.

import { assert, assertEquals } from "@std/assert";
import { bytes } from "../../../compose/harness/fakes.ts";
import {
  BROKERS,
  newPlace,
  testOn,
  TRANSPORTS,
} from "../../../compose/harness/place.ts";
import { DeferMessageAction, RejectMessageAction } from "../public.ts";

testOn(
  TRANSPORTS,
  "a purge by one of our headers takes its own",
  async (place) => {
    const receiver = await place.listen(({ body }) => {
      throw body === "late"
        ? new DeferMessageAction()
        : new RejectMessageAction();
    }, { delays: [1] });
    await place.send("a", "b", "late", "c", "d");
    await receiver.logs(/^rejected/, 5);
    const twice = ({ headers }) => headers.HandledCount === 2;
    assertEquals((await place.dlq().list({ where: twice })).length, 1);
    const where = (l) => l.headers.RejectionReason !== "DeliveryError";
    assertEquals(await place.dlq().purge({ where }), 1);
  },
);

/** What differs from run to run is compared by its type. */
const VARIES =
  /^(timestamp|Original(Partition|Offset|Timestamp)|Rejection(Timestamp|Error))$/;

function comparable(value, topic) {
  return JSON.parse(JSON.stringify(value, function (name) {
    const each = this[name];
    if (each === undefined || name === "typedHeaders") return; // For copies.
    if (VARIES.test(name)) return typeof each;
    if (each instanceof Uint8Array) return `${each.constructor.name} ${each}`;
    return each === topic ? "<topic>" : each;
  }));
}

/** All that a parser, a handler and `list` get, through a retry and a replay. */
async function valuesOn(place, broker) {
  const { topic } = place;
  const name = broker === "kafka" ? { group: topic } : {};
  const seen = [];
  const receiver = await place.listen(({ signal: _, ...message }) => {
    seen.push(message);
    throw new DeferMessageAction("no");
  }, { ...name, delays: [1], parse: (_, envelope) => envelope });
  await place.broker.send(topic, {
    id: "m",
    body: "hi",
    headers: {
      Text: "eu",
      Count: 5,
      Flag: true,
      Bytes: bytes("b"),
      List: ["a", "b"],
    },
    ...broker === "kafka" ? { key: "k" } : { properties: { type: "order" } },
  });
  for (const round of [1, 2]) {
    await receiver.logs(/^rejected/, round);
    seen.push(await place.dlq(name).list());
    if (round === 1) await place.dlq(name).replay();
  }
  return comparable(seen, topic);
}

testOn(BROKERS, "the test double gives the same values", async (place) => {
  await using double = await newPlace("embedded", { path: ":memory:" });
  const real = await valuesOn(place, place.transport);
  assertEquals(await valuesOn(double, place.transport), real);
  assert(real[1].envelope.headers.HandledCount === 1);
});
