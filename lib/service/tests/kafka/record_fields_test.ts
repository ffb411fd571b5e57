// SPDX-License-Identifier: MIT

// Whatever another client can write lasts through a wait, the DLQ and a replay.

import { Buffer } from "node:buffer";
import { assert, assertEquals } from "@std/assert";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import {
  fail,
  header,
  range,
  testOn,
} from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { asText } from "../../envelope.ts";
import { deferMessageOnError } from "../../public.ts";

const test = (name, body) => testOn(["kafka"], name, body);

const NASTY = "a\nb\r\x1b[2J\x07\u202e\u2028%c%s'\"\0";
const INVALID = Buffer.alloc(255, 0xff); // Three times as long once it is read.
const MANY = Object.fromEntries(range(20_000).map((n) => [`h${n}`, "v"]));

const ODD = [
  {},
  { key: NASTY, headers: { MessageId: NASTY, [NASTY]: NASTY, "": "" } },
  { key: INVALID, headers: { MessageId: INVALID, Raw: INVALID } },
  { key: "", headers: { MessageId: ["two", "ids"], Twice: ["1", "2"] } },
  { headers: { MessageId: "", HandledCount: "-1", ReplayCount: "NaN" } },
  { headers: { HandledCount: "999999999", OriginalTopic: "elsewhere" } },
  { headers: { MessageId: "proto", constructor: "c", ["__proto__"]: "p" } },
  { headers: { MessageId: "x".repeat(300_000), Big: "y".repeat(600_000) } },
  { headers: { MessageId: "many", ...MANY } },
  { timestamp: "0", headers: { MessageId: "early" } },
];

function checkOdd(envelopes) {
  const byId = (id) => envelopes.find((envelope) => envelope.id === id);
  assertEquals(header(byId(NASTY), NASTY), NASTY);
  assertEquals(asText(byId(NASTY).key), NASTY);
  assertEquals(header(byId("two, ids"), "Twice"), "1, 2");
  assertEquals(byId("two, ids").key.length, 0);
  assertEquals(header(byId("proto"), "constructor"), "c");
  assertEquals(header(byId("proto"), "__proto__"), "p");
  assertEquals(header(byId("null"), "Null"), "");
  assertEquals(byId("x".repeat(300_000)).headers.Big.length, 600_000);
  assert(Object.keys(MANY).every((name) => header(byId("many"), name) === "v"));
  assertEquals(byId("early").timestamp, 0);
  const raw = envelopes.find(({ headers }) => headers.Raw);
  for (const kept of [raw.key, raw.headers.Raw, raw.headers.MessageId]) {
    assert(INVALID.equals(kept));
  }
}

test("odd keys, ids and headers survive a wait, the DLQ and a replay", async (place) => {
  const { topic } = place;
  const { producer } = await rawKafka(place);
  const via = await place.connect({ consumer: { sessionTimeout: 60_000 } });
  let handler = deferMessageOnError(fail);
  const receiver = await place.listen((m) => handler(m), { via, delays: [20] });
  const send = (more) =>
    producer.send({ topic, messages: [{ value: NASTY, ...more }] });
  for (const more of ODD) await send(more);
  // kafkajs can't write a null header, which Java's client can.
  const { byteLength } = Buffer;
  Buffer.byteLength = (value, ...rest) => byteLength(value ?? "", ...rest);
  await send({ headers: { MessageId: "null", Null: null } })
    .finally(() => Buffer.byteLength = byteLength);

  const count = ODD.length + 1;
  await receiver.logs(/^rejected/, count);
  const dlq = via.deadLetters({ topic, log: memoryLog() });
  checkOdd(await dlq.list());
  handler = () => {};
  assertEquals(await dlq.replay(), count);
  await receiver.sees(3 * count);
  checkOdd(receiver.seen.slice(2 * count).map(({ envelope }) => envelope));
  assert(receiver.bodies().every((body) => body === NASTY));
  assert(receiver.lines.every((line) => !/[\p{Cc}\u202e\u2028]/u.test(line)));
  assertEquals(receiver.lines.filter((l) => /^(not acked|reconn)/.test(l)), []);
});

test("a tombstone survives a wait, the DLQ and a replay", async (place) => {
  const { topic } = place;
  await (await rawKafka(place)).create(topic, { "cleanup.policy": "compact" });
  let handler = deferMessageOnError(fail);
  const receiver = await place.listen((message) => handler(message), {
    tombstone: ({ key }) => `delete ${asText(key)}`,
  });
  await place.broker.send(topic, { key: "row", body: null });
  await receiver.logs(/^rejected .*RetriesExhausted/);
  assertEquals((await place.dlq().list())[0].body, null);
  handler = () => {};
  await place.dlq().replay();
  await receiver.sees(3);
  await place.broker.send(topic, { key: "row", body: "" }); // Empty isn't null.
  await receiver.sees(4);
  assertEquals(receiver.bodies(), [...Array(3).fill("delete row"), ""]);
});

test("the timestamp is the original's, after a retry and a replay", async (place) => {
  const receiver = await place.listen(deferMessageOnError(fail));
  const timestamp = Date.now() - 86_400_000;
  const messages = [{
    value: "a",
    timestamp: `${timestamp}`,
    headers: { OriginalTimestamp: "1" },
  }];
  await (await rawKafka(place)).producer.send({ topic: place.topic, messages });
  await receiver.logs(/^rejected/);
  assertEquals((await place.dlq().list())[0].timestamp, timestamp);
  await place.dlq().replay();
  await receiver.sees(4);
  assertEquals(
    receiver.seen.map(({ envelope }) => envelope.timestamp),
    Array(4).fill(timestamp),
  );
  assert(receiver.seen[1].at - receiver.seen[0].at >= 200);
});
