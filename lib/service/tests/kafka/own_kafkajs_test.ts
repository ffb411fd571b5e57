// SPDX-License-Identifier: MIT

// The package leaves an application's own kafkajs alone, and uses its codecs.

import { cpSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { assertEquals } from "@std/assert";
import { Script } from "../../../../compose/demo/script.ts";
import { testOn } from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { ROOT } from "../../../../compose/paths.ts";

const test = (name, body) => testOn(["kafka"], name, body);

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
