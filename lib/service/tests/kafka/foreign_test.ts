// SPDX-License-Identifier: MIT

// Whatever another client can write goes through a wait queue, the DLQ and a
// replay. And the package leaves an application's own kafkajs alone.

import { Buffer } from "node:buffer";
import { cpSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { assert, assertEquals } from "@std/assert";
import { Script } from "../../../../compose/demo/script.ts";
import { ROOT } from "../../../../compose/paths.ts";
import { asText } from "../../envelope.ts";
import { deferMessageOnError } from "../../pump.ts";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import {
  fail,
  header,
  range,
  testOn,
} from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";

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

/** Runs in a process of its own, where nothing of ours has been loaded. */
async function lastLineOf(place, code) {
  const script = place.stack.use(
    new Script([
      "eval",
      `
    const options = ${JSON.stringify(place.options)};
    const topic = "${place.topic}";
    /** Sends a message with the package, and resolves with what comes first. */
    async function roundTrip({ connect }, group) {
      await using kafka = await connect(options);
      await kafka.send(topic, { body: "sent", key: "k" });
      const stop = new AbortController();
      const handler = ({ body }) => stop.abort(body);
      await kafka.receive({ topic, group, parse: String, handler, signal: stop.signal });
      await kafka.deadLetters({ topic, group }).purge();
      return stop.signal.reason;
    }
    ${code}`,
    ]),
  );
  assertEquals(await script.exited, 0, script.output);
  return script.lines.at(-1).text;
}

test("using the package changes two things in kafkajs, and no more", async (place) => {
  const changed = await lastLineOf(
    place,
    `
    import { createRequire } from "node:module";
    import "kafkajs";
    const { cache } = createRequire(import.meta.url);
    function snapshot() {
      const all = new Map();
      function note(path, value, depth) {
        all.set(path, value);
        if (depth === 0 || Object(value) !== value) return;
        for (const key of Reflect.ownKeys(value)) {
          const own = Object.getOwnPropertyDescriptor(value, key);
          note(path + " " + String(key), own.value ?? own.get, depth - 1);
        }
      }
      for (const [file, { exports }] of Object.entries(cache)) {
        if (/kafkajs.*\\/src\\//.test(file)) note(file.split("/src/")[1], exports, 2);
      }
      return all;
    }
    const before = snapshot();
    await roundTrip(await import("./lib/service/kafka/transport.ts"), topic);
    const files = new Set([...before.keys()].map((path) => path.split(" ")[0]));
    console.log([...snapshot()]
      .filter(([path]) => files.has(path.split(" ")[0]))
      .filter(([path, value]) => !Object.is(before.get(path), value))
      .map(([path]) => path).sort().join("; "));`,
  );
  assertEquals(changed.split("; "), [
    "broker/index.js prototype fetch",
    "network/requestQueue/index.js prototype scheduleCheckPendingRequests",
  ]);
});

test("two copies of the package work side by side, beside plain kafkajs", async (place) => {
  const copy = await place.folder();
  cpSync(`${ROOT}/lib`, copy, { recursive: true });
  const read = await lastLineOf(
    place,
    `
    import kafkajs from "kafkajs";
    const first = await import("./lib/service/kafka/transport.ts");
    const second = await import("${
      pathToFileURL(copy)
    }/service/kafka/transport.ts");
    const bodies = [await roundTrip(first, topic), await roundTrip(second, topic + ".b")];
    const consumer = new kafkajs.Kafka({ ...options, logLevel: 0 })
      .consumer({ groupId: topic + ".c", maxWaitTimeInMs: 20 });
    await consumer.subscribe({ topic, fromBeginning: true });
    const { message } = await new Promise((eachMessage) => consumer.run({ eachMessage }));
    await consumer.disconnect();
    console.log(...bodies, String(message.value), Object.keys(message.headers)[0]);`,
  );
  assertEquals(read, "sent sent sent MessageId");
});

test("a codec that the application has registered is the one used", async (place) => {
  await (await rawKafka(place)).create(place.topic);
  const read = await lastLineOf(
    place,
    `
    import { gunzipSync, gzipSync } from "node:zlib";
    import kafkajs from "kafkajs";
    const loaded = await import("./lib/service/kafka/transport.ts");
    const compression = kafkajs.CompressionTypes.GZIP;
    kafkajs.CompressionCodecs[compression] = () => ({
      compress: async ({ buffer }) => gzipSync(buffer),
      decompress: async (bytes) =>
        Buffer.from(gunzipSync(bytes).toString("latin1").replace("ours", "mine"), "latin1"),
    });
    const producer = new kafkajs.Kafka({ ...options, logLevel: 0 }).producer();
    await producer.connect();
    await producer.send({ topic, compression, messages: [{ value: "ours" }] });
    await producer.disconnect();
    console.log(await roundTrip(loaded, topic));`,
  );
  assertEquals(read, "mine");
});
