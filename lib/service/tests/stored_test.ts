// SPDX-License-Identifier: MIT

// What users have stored must open in every later release. These are spelled
// out in format 1: add cases for a new format, and never change these.

import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { Buffer } from "node:buffer";
import { assertEquals, assertRejects, assertThrows } from "@std/assert";
import { connect } from "../embedded/transport.ts";
import { memoryLog, text } from "../../../compose/harness/fakes.ts";
import { inOrder } from "../recipes/in-order.ts";
import { Script } from "../../../compose/demo/script.ts";
import {
  BROKERS,
  header,
  range,
  testOn,
  until,
} from "../../../compose/harness/place.ts";
import { rawKafka, rawRabbit } from "../../../compose/harness/raw.ts";

const ENVELOPE = JSON.stringify({
  id: "m1",
  body: { $base64: "aGk=" },
  key: { $base64: "aw==" },
  headers: { HandledCount: 2, Raw: { $base64: "eA==" } },
});

function writeFile(place, name, sql) {
  const path = `${place.options.path}.${name}`;
  using db = new DatabaseSync(path);
  db.exec(sql);
  return path;
}

testOn(
  BROKERS,
  "a stored retry and a stored dead letter still work",
  async (place) => {
    const { topic, transport } = place;
    const receiver = await place.listen();
    const waiting = { HandledCount: "2", OriginalTopic: topic };
    const dead = {
      ...waiting,
      RejectionReason: "DeliveryError",
      ReplayCount: "3",
    };
    const raw = await (transport === "kafka" ? rawKafka : rawRabbit)(place);
    for (const [id, headers] of [["retry.200", waiting], ["dlq", dead]]) {
      const queue = `${topic}.${id}`;
      if (transport === "kafka") {
        const messages = [{
          value: "hi",
          headers: { MessageId: id, ...headers },
        }];
        await raw.producer.send({ topic: queue, messages });
      } else {
        raw.sendToQueue(queue, Buffer.from("hi"), { messageId: id, headers });
        await raw.waitForConfirms();
      }
    }
    await receiver.sees(1);
    await place.dlq().replay();
    await receiver.sees(2);
    assertEquals(receiver.seen.map((m) => [m.id, m.body, m.attempt]), [
      ["retry.200", "hi", 3],
      ["dlq", "hi", 1],
    ]);
    assertEquals(header(receiver.seen[1].envelope, "ReplayCount"), "4");
  },
);

testOn(
  ["rabbitmq"],
  "queues with format 1's arguments suit both readers",
  async (place) => {
    const { topic } = place;
    const channel = await rawRabbit(place);
    const keep = { "x-queue-type": "quorum", "x-delivery-limit": 2147483647 };
    const queues = {
      [topic]: keep,
      [`${topic}.dlq`]: { ...keep, "x-consumer-timeout": 2147483647 },
      [`${topic}.retry.1000`]: {
        ...keep,
        "x-message-ttl": 1000,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": topic,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
      },
    };
    const declare = async () => {
      for (const name in queues) {
        await channel.assertQueue(name, {
          arguments: queues[name],
        });
      }
    };
    await place.listen(() => {}, { delays: [1000] });
    await declare(); // This throws if the package has made them differently.
    await place.task("defer:receive").prints(/^waiting/);
  },
);

testOn(
  ["embedded"],
  "another program's database is left untouched",
  async (place) => {
    const theirs = [
      "CREATE TABLE customers (name)",
      "PRAGMA user_version = 1; CREATE TABLE messages (text); CREATE TABLE parked (car)",
      "PRAGMA user_version = 7; CREATE TABLE customers (name)",
      "PRAGMA journal_mode = WAL; CREATE TABLE customers (name)",
      "PRAGMA application_id = 42",
    ].map((sql, i) => writeFile(place, `theirs${i}`, sql));
    const openParking = (path) =>
      inOrder(() => {}, { path, key: String, parse: text });
    const parking = `${place.options.path}.parking`;
    await openParking(parking).close();

    const folder = dirname(parking);
    const files = () =>
      readdirSync(folder).filter((f) => /theirs|parking/.test(f))
        .map((file) => [file, readFileSync(join(folder, file), "hex")]);
    const before = files();
    for (const path of [...theirs, parking]) {
      await assertRejects(() => connect({ path }), Error, "another program's");
    }
    for (const path of [...theirs, place.options.path]) {
      assertThrows(() => openParking(path), Error, "another program's");
    }
    assertEquals(files(), before);
  },
);

testOn(["embedded"], "a queue file in format 1 opens", async (place) => {
  const path = writeFile(
    place,
    "v1",
    `
    PRAGMA user_version = 1;
    CREATE TABLE messages (seq INTEGER PRIMARY KEY AUTOINCREMENT,
      queue TEXT NOT NULL, envelope TEXT NOT NULL, due INTEGER,
      held_until INTEGER NOT NULL DEFAULT 0);
    INSERT INTO messages (queue, envelope, due) VALUES
      ('${place.topic}', '${ENVELOPE}', 1000),
      ('${place.topic}.dlq', '${ENVELOPE}', NULL)`,
  );
  const via = place.stack.use(await connect({ path }));
  const receiver = await place.listen(() => {}, { via });
  await receiver.sees(1);
  const [{ id, body, attempt, envelope }] = receiver.seen;
  assertEquals([id, body, attempt], ["m1", "hi", 3]);
  assertEquals([text(envelope.key), header(envelope, "Raw")], ["k", "x"]);
  const dlq = via.deadLetters({ topic: place.topic, log: memoryLog() });
  assertEquals(await dlq.replay(), 1);
});

testOn(["embedded"], "an in-order store in format 1 opens", async (place) => {
  const path = writeFile(
    place,
    "v1",
    `
    PRAGMA user_version = 1;
    CREATE TABLE parked (seq INTEGER PRIMARY KEY AUTOINCREMENT,
      key TEXT NOT NULL, topic TEXT NOT NULL, envelope TEXT NOT NULL,
      identity TEXT NOT NULL, tries INTEGER NOT NULL DEFAULT 0, error TEXT,
      turn INTEGER NOT NULL DEFAULT 0, dead INTEGER NOT NULL DEFAULT 0);
    INSERT INTO parked (key, topic, envelope, identity, tries, dead) VALUES
      ('"a"', 't', '${ENVELOPE}', '', 2, 0), ('"b"', 't', '${ENVELOPE}', '', 5, 1)`,
  );
  const seen = [];
  const handler = inOrder((m) => seen.push(m.body, m.attempt), {
    path,
    key: String,
    parse: text,
  });
  place.stack.defer(handler.close);
  await handler.retry("a");
  assertEquals([seen, handler.deadLetters()[0].key], [["hi", 3], "b"]);
});

testOn(
  ["embedded"],
  "a file that it can't read is refused, and left alone",
  async (place) => {
    const newer = writeFile(place, "v2", "PRAGMA user_version = 2");
    await assertRejects(
      () => connect({ path: newer }),
      Error,
      "it has format 2",
    );
    const notes = `${place.options.path}.txt`;
    await Deno.writeTextFile(notes, "my notes");
    await assertRejects(
      () => connect({ path: notes }),
      Error,
      "not a database",
    );
    assertEquals(await Deno.readTextFile(notes), "my notes");
    await assertRejects(() => connect({ path: "" }), Error, "must name a file");
  },
);

testOn(
  ["embedded"],
  "eight processes create and fill one file at once",
  async (place) => {
    const path = `${place.options.path}.new`;
    const senders = range(8).map((n) =>
      new Script([
        "eval",
        `
    import { connect } from "./lib/service/embedded/transport.ts";
    await using queue = await connect(${JSON.stringify({ path })});
    for (let i = 0; i < 50; i++) await queue.send("${place.topic}", { body: "${n}." + i });`,
      ])
    );
    assertEquals(
      await Promise.all(senders.map((s) => s.exited)),
      Array(8).fill(0),
    );
    const via = place.stack.use(await connect({ path }));
    const receivers = [
      await place.listen(() => {}, { via }),
      await place.listen(() => {}, { via }),
    ];
    const bodies = () => receivers.flatMap((receiver) => receiver.bodies());
    await until("400 messages", () => bodies().length >= 400);
    assertEquals([bodies().length, new Set(bodies()).size], [400, 400]);
  },
);
