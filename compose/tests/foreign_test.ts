// SPDX-License-Identifier: MIT

// Whatever another client can send goes through receive, a wait queue and dlq.

import { Buffer } from "node:buffer";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { memoryLog, text } from "../../lib/service/tests/fakes.ts";
import { DontAckAction } from "../../lib/service/pump.ts";
import {
  greeting,
  header,
  range,
  testOn,
} from "../../lib/service/tests/harness.ts";
import { rawKafka, rawRabbit } from "../../lib/service/tests/raw.ts";
import { SAMPLES } from "../demo/story.ts";

const NASTY = "a\nb\r\x1b[2J\x07\u202e\u2028%c%s'\"\0";
const INVALID = Buffer.alloc(255, 0xff); // Three times as long once it is read.

/**
 * A greeting that ends in this sample's DLQ. For don't-ack, an unreadable one.
 */
const failingIn = (sample) =>
  JSON.stringify({
    number: sample === "dont-ack" ? "15" : 15,
    greeting: NASTY,
  });

/** Registers a test for each sample. */
function testEach(broker, name, body) {
  for (const sample of SAMPLES) {
    testOn(
      [broker],
      `${sample}: ${name}`,
      (place) => body(place, sample, failingIn(sample)),
    );
  }
}

/** Runs a sample over what `send` sends. Returns the dead letters. */
async function throughTheSample(place, sample, send) {
  place.delaysUsed.add(20);
  const flags = sample === "defer"
    ? ["--failures", "2000000000", "--delays", "20"]
    : [];
  const receive = place.task(`${sample}:receive`, ...flags);
  const dlq = place.task("defer:dlq");
  await receive.prints(/^waiting/);
  const count = await send();
  await dlq.prints(/^dead letter/, count);
  await place.send(greeting(1));
  await receive.prints(/^handled Hello #1/);
  assertEquals([await receive.stop(), await dlq.stop()], [0, 0]);

  assertEquals(dlq.lines.length, count + 1);
  assertEquals(receive.matching(/^(not acked|reconnecting)/), []);
  for (const { raw } of [...receive.lines, ...dlq.lines]) {
    assertMatch(raw, /^[\d:.]{12} [^\p{Cc}\u202e\u2028]+$/u);
  }
  const letters = await place.letters(count);
  assert(letters.every(({ body }) => text(body) === failingIn(sample)));
  // On a busy machine, 80,000 headers can take longer than our short session.
  const consumer = { sessionTimeout: 60_000 };
  const patient = await place.connect(
    place.transport === "kafka" ? { consumer } : {},
  );
  const name = { topic: place.topic, log: memoryLog() };
  assertEquals(await patient.deadLetters(name).replay(), count);
  return letters;
}

testEach(
  "kafka",
  "odd keys, ids and headers",
  async (place, sample, FAILING) => {
    const { producer } = await rawKafka(place);
    const odd = [
      {},
      { key: NASTY, headers: { MessageId: NASTY, [NASTY]: NASTY, "": "" } },
      { key: INVALID, headers: { MessageId: INVALID, Raw: INVALID } },
      { key: "", headers: { MessageId: ["two", "ids"], Twice: ["1", "2"] } },
      { headers: { MessageId: "", HandledCount: "-1", ReplayCount: "NaN" } },
      { headers: { HandledCount: "999999999", OriginalTopic: "elsewhere" } },
      { headers: { MessageId: "proto", constructor: "c", ["__proto__"]: "p" } },
      { headers: { MessageId: "x".repeat(300_000), Big: "y".repeat(600_000) } },
      { headers: Object.fromEntries(range(80_000).map((n) => [`h${n}`, "v"])) },
      { timestamp: "0" },
    ];
    const letters = await throughTheSample(place, sample, async () => {
      const send = (more) =>
        producer.send({
          topic: place.topic,
          messages: [{ value: FAILING, ...more }],
        });
      for (const more of odd) await send(more);

      // kafkajs can't write a null header, which Java's client can.
      const { byteLength } = Buffer;
      Buffer.byteLength = (value, ...rest) => byteLength(value ?? "", ...rest);
      await send({ headers: { MessageId: "null", Null: null } })
        .finally(() => Buffer.byteLength = byteLength);
      return odd.length + 1;
    });
    const byId = (id) => letters.find((letter) => letter.id === id);
    assertEquals(header(byId(NASTY), NASTY), NASTY);
    assertEquals(header(byId("two, ids"), "Twice"), "1, 2");
    assertEquals(header(byId("proto"), "constructor"), "c");
    assertEquals(header(byId("proto"), "__proto__"), "p");
    assertEquals(header(byId("null"), "Null"), "");
    const raw = letters.find(({ headers }) => headers.Raw);
    for (const kept of [raw.key, raw.headers.Raw, raw.headers.MessageId]) {
      assert(INVALID.equals(kept));
    }
  },
);

/** Publishes AMQP properties that amqplib would refuse to write. */
function publishRaw(channel, queue, text, flags, ...fields) {
  const short = (value) => Buffer.from([value.length, ...Buffer.from(value)]);
  const frame = (type, ...parts) => {
    const payload = Buffer.concat(parts);
    const head = Buffer.from([type, channel.ch >> 8, channel.ch]);
    return Buffer.concat([head, long(payload), Buffer.from([0xce])]);
  };
  const body = Buffer.from(text);
  const header = Buffer.alloc(14);
  header.writeUInt16BE(60);
  header.writeBigUInt64BE(BigInt(body.length), 4);
  header.writeUInt16BE(flags, 12);
  channel.connection.channels[channel.ch].buffer.write(Buffer.concat([
    frame(
      1,
      Buffer.from([0, 60, 0, 40, 0, 0, 0]),
      short(queue),
      Buffer.from([0]),
    ),
    frame(2, header, ...fields),
    frame(3, body),
  ]));
}

function long(bytes) {
  const length = Buffer.alloc(4);
  length.writeUInt32BE(bytes.length);
  return Buffer.concat([length, bytes]);
}

const field = (name, tag, value) =>
  Buffer.concat([
    Buffer.from([name.length]),
    Buffer.from(name),
    Buffer.from(tag),
    value,
  ]);

testEach(
  "rabbitmq",
  "odd properties and headers",
  async (place, sample, FAILING) => {
    const [channel, rawChannel] = [
      await rawRabbit(place),
      await rawRabbit(place),
    ];
    const { topic } = place;
    const { queue: bystander } = await channel.assertQueue("", {
      exclusive: true,
    });
    const typed = {
      yes: true,
      none: null,
      float: 1.5,
      bytes: INVALID,
      list: [1, "two", [3]],
      table: { a: { b: 1 } },
      time: { "!": "timestamp", value: 1 },
      money: { "!": "decimal", value: { places: 2, digits: 995 } },
    };
    const death = { queue: `${topic}.retry.20`, reason: "expired", count: 1 };
    const user = decodeURIComponent(new URL(place.options.url).username) ||
      "guest";
    const odd = [
      {},
      { messageId: NASTY, type: NASTY, headers: { [NASTY]: NASTY } },
      { messageId: "typed", headers: typed, correlationId: "c", priority: 9 },
      { messageId: "routed", CC: bystander, expiration: "50000", userId: user },
      {
        headers: {
          HandledCount: { a: 1 },
          ReplayCount: -1,
          "x-death": [death],
        },
      },
      {
        headers: {
          "x-death": "no list",
          "!": "x",
          constructor: 1,
          ["__proto__"]: 2,
        },
      },
      {
        messageId: "full",
        headers: { Small: "kept", Big: "x".repeat(65_400) },
      },
    ];

    const [HEADERS, CORRELATION_ID, MESSAGE_ID, TIMESTAMP] = [
      8192,
      1024,
      128,
      64,
    ];
    const shortInvalid = Buffer.concat([Buffer.from([255]), INVALID]);
    let nested = long(Buffer.alloc(0));
    for (const _ of range(5000)) {
      nested = long(Buffer.concat([Buffer.from("A"), nested]));
    }
    const table = (...fields) => long(Buffer.concat(fields));
    const raw = [
      [CORRELATION_ID | MESSAGE_ID, shortInvalid, shortInvalid],
      [HEADERS, table(field(INVALID, "t", Buffer.from([1])))],
      [HEADERS, table(field("Huge", "S", long(Buffer.alloc(131_000, "x"))))],
      [HEADERS, table(field("Grows", "S", long(Buffer.alloc(60_000, 0xff))))],
      [HEADERS, table(field("Deep", "A", nested))],
      [
        HEADERS,
        table(...range(9000).map((n) => field(`h${n}`, "t", Buffer.from([1])))),
      ],
      [
        HEADERS,
        table(field("Max", "l", Buffer.from("7fffffffffffffff", "hex"))),
      ],
      [TIMESTAMP, Buffer.alloc(8, 0xff)],
    ];

    const letters = await throughTheSample(place, sample, async () => {
      for (const options of odd) {
        channel.sendToQueue(topic, Buffer.from(FAILING), options);
      }
      await channel.waitForConfirms();
      for (const message of raw) {
        publishRaw(rawChannel, topic, FAILING, ...message);
      }
      return odd.length + raw.length;
    });
    const byId = (id) => letters.find((letter) => letter.id === id);
    for (const name in typed) {
      assertEquals(byId("typed").headers[name], typed[name]);
    }
    assertEquals(byId("typed").properties, { correlationId: "c", priority: 9 });
    assertEquals(byId("routed").properties, {});
    assertEquals((await channel.checkQueue(bystander)).messageCount, 1);
    const { Small, Big, CutHeaders, RejectionReason } = byId("full").headers;
    assertEquals([Small, Big, CutHeaders], ["kept", undefined, "Big"]);
    assertMatch(
      RejectionReason,
      /^(DeliveryError|RetriesExhausted|Unacceptable)$/,
    );
  },
);

testOn(
  ["rabbitmq"],
  "twins with no id are counted and named apart",
  async (place) => {
    const channel = await rawRabbit(place);
    const receiver = await place.listen(({ attempt }) => {
      if (attempt < 3) throw new DontAckAction();
    });
    for (const _ of range(2)) {
      channel.sendToQueue(
        place.topic,
        Buffer.from("same"),
      );
    }
    await receiver.sees(6);
    assertEquals(receiver.seen.map(({ attempt }) => attempt), [
      1,
      2,
      3,
      1,
      2,
      3,
    ]);
    assertEquals(new Set(receiver.seen.map(({ id }) => id)).size, 2);
  },
);

testOn(
  ["rabbitmq"],
  "a sample refuses a queue that could drop messages",
  async (place) => {
    const channel = await rawRabbit(place);
    await channel.assertQueue(place.topic, {
      arguments: { "x-queue-type": "quorum" },
    });
    const receive = place.task("reject:receive");
    assertEquals([await receive.exited, receive.lines.length], [1, 1]);
    assertMatch(receive.lines[0].text, /could lose messages.*inequivalent arg/);
  },
);
