// SPDX-License-Identifier: MIT

// How much a receiver holds: huge batches, outages and hung handlers.

import { Buffer } from "node:buffer";
import { assert, assertEquals, assertRejects } from "@std/assert";
import kafkajs from "kafkajs";
import { Script } from "../../../../compose/demo/script.ts";
import { memoryLog, text } from "../../../../compose/harness/fakes.ts";
import { range, testOn } from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { commit, write, writeBatch } from "./records.ts";

const test = (name, body) => testOn(["kafka"], name, body);
const compression = kafkajs.CompressionTypes.GZIP;

test("one gzip batch of 200,000 records is handled, and listed", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  const count = 200_000;
  const messages = range(count).map(() => ({ value: "x" }));
  await raw.create(topic);
  await writeBatch(place, topic, messages);
  const [stop, group] = [new AbortController(), `${topic}.g`];
  let handled = 0;
  await place.broker.receive({
    topic,
    group,
    parse: text,
    handler: () => ++handled === count && stop.abort(),
    log: memoryLog(),
    signal: stop.signal,
  });
  assertEquals(handled, count);

  await writeBatch(place, `${group}.dlq`, messages);
  assertEquals((await place.dlq({ group }).status()).letters, count);
});

test("a batch that expands past the limit stops the receiver", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic);
  const value = Buffer.alloc(2 ** 20);
  const messages = range(65).map(() => ({ partition: 0, value }));
  await raw.producer.send({ topic, compression, messages });
  const receiver = place.start();
  await assertRejects(
    () => receiver.done,
    Error,
    `batch at offset 0 of ${topic}, partition 0: it expands to more than 64 MiB`,
  );
  assertEquals(receiver.lines.filter((line) => /^reconn/.test(line)), []);

  await place.send("next"); // The remedy that the error gives.

  await commit(raw, topic, topic, 65, null);
  await (await place.listen()).sees(1);
});

test("records that are not acked don't keep their fetches", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic);
  const filler = { key: "large", value: Buffer.alloc(900_000) };
  for (const _ of range(100)) {
    const messages = [{ key: "held", value: "small" }, filler];
    await raw.producer.send({ topic, compression, messages });
  }
  const script = place.stack.use(
    new Script([
      "eval",
      "--v8-flags=--expose-gc",
      `
    import { connect } from "./lib/service/kafka/transport.ts";
    import { DontAckAction } from "./lib/service/public.ts";
    const kafka = await connect(${JSON.stringify(place.options)});
    let seen = 0;
    function handler({ body }) {
      if (body < 10) throw new DontAckAction();
      if (++seen < 100) return;
      setInterval(() => {
        gc();
        console.log("MiB", Math.round(process.memoryUsage().external / 2 ** 20));
      }, 200);
    }
    const parse = (body) => body.length;
    await kafka.receive({ topic: "${topic}", parse, handler, concurrency: 2 });`,
    ]),
  );
  const [, , { text }] = await script.prints(/^MiB/, 3);
  assert(+text.slice(4) < 30, text); // The fetches came to 86 MiB.
});

/** Runs `code` beside a connection, `kafka`. It may call `report(MiB)`. */
function measuring(place, code) {
  const script = `
    import { connect } from "./lib/service/kafka/transport.ts";
    import * as pump from "./lib/service/public.ts";
    const options = ${JSON.stringify(place.options)};
    const log = { info() {}, warn() {}, error: console.error };
    const subscription = { topic: "${place.topic}", log, parse: (b) => b.length };
    function report() {
      gc();
      const { heapUsed, external } = process.memoryUsage();
      console.log("MiB", (heapUsed + external) / 2 ** 20);
    }
    ${code}`;
  const args = ["eval", "--v8-flags=--expose-gc", script];
  return place.stack.use(new Script(args));
}

async function reports(script, count) {
  const lines = await script.prints(/^MiB/, count);
  return lines.map(({ text }) => +text.slice(4));
}

test("an outage on 200 partitions is bounded, and other records get through", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic, {}, { numPartitions: 200 });
  const failing = range(2000).map(() => ({ value: Buffer.alloc(300) }));
  for (const partition of range(199)) {
    await writeBatch(place, topic, failing, { partition });
  }
  const script = measuring(
    place,
    `const kafka = await connect(options);
    report();
    const stuck = new Set();
    function handler({ id, body, deferrals }) {
      if (body === 1 && deferrals === 0) throw new pump.DeferMessageAction();
      if (body === 1) return report();
      if (stuck.size < stuck.add(id).size && stuck.size === 199) report();
      throw new pump.DontAckAction();
    }
    await kafka.receive({ ...subscription, handler, delays: [200], pause: 100 });`,
  );
  await reports(script, 2);
  await write(place, topic, ["a"]); // To the one partition that isn't stuck.
  const [idle, , stuck] = await reports(script, 3);
  assert(stuck - idle < 80, `${stuck - idle} MiB`);
});

test("a handler that hangs through reconnects keeps no session's records", async (place) => {
  const { topic } = place;
  await (await rawKafka(place)).create(topic, {}, { numPartitions: 1 });
  const waiting = range(2000).map(() => ({
    key: "k",
    value: "x".repeat(2000),
  }));
  await writeBatch(place, topic, waiting);
  const script = measuring(
    place,
    `import { createConnection } from "node:net";
    let sockets = [];
    function socketFactory({ host, port, onConnect }) {
      sockets.push(createConnection({ host, port }, onConnect));
      return sockets.at(-1);
    }
    // Its sockets stay open for a while, so the group can be left at once.
    function breakSession() {
      report();
      const open = sockets.splice(0).filter((socket) => !socket.destroyed);
      open.at(-1).destroy(new Error("reset"));
    }
    const kafka = await connect({ ...options, socketFactory });
    const forEver = globalThis.forEver = new Promise(() => {});
    await kafka.receive({
      ...subscription,
      handler: () => forEver,
      concurrency: 2,
      grace: 10,
      onState: (state) => state === "receiving" && setTimeout(breakSession, 400),
    });`,
  );
  const all = await reports(script, 6);
  assert(all[5] - all[2] < 2, `${all} MiB`); // Each session fetches 4 MiB.
});
