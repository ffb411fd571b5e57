// SPDX-License-Identifier: MIT

// What other clients send goes through a sample, its wait queue and its viewer.

import { Buffer } from "node:buffer";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { DLQ_ARGUMENTS } from "../../lib/rabbitmq.ts";
import { text } from "../harness/fakes.ts";
import { greeting, header, range, testOn, until } from "../harness/place.ts";
import { rawKafka, rawRabbit } from "../harness/raw.ts";
import { SAMPLES } from "../demo/story.ts";

const NASTY = "a\nb\r\x1b[2J\x07\u202e\u2028%c%s'\"\0";
const INVALID = Buffer.alloc(255, 0xff);

/** Registers a test for each sample, with a body that ends in its DLQ. */
function testEach(broker, name, body) {
  for (const sample of SAMPLES) {
    const number = sample === "dont-ack" ? "15" : 15;
    const failing = JSON.stringify({ number, greeting: NASTY });
    testOn(
      [broker],
      `${sample}: ${name}`,
      (place) => body(place, sample, failing),
    );
  }
}

/** Runs a sample over what `send` sends. Returns the dead letters. */
async function throughTheSample(place, sample, failing, send) {
  place.delaysUsed.add(20);
  const flags = sample === "defer"
    ? ["--failures", "2000000000", "--delays", "20"]
    : [];
  const receive = place.task(`${sample}:receive`, ...flags);
  await receive.prints(/^waiting/);
  const count = await send();
  await receive.prints(/^rejected/, count);
  await place.send(greeting(1));
  await receive.prints(/^handled Hello #1/);
  const dlq = place.task("defer:dlq");
  await dlq.prints(
    /^ {2}(DeliveryError|RetriesExhausted|Unacceptable): /,
    count,
  );
  assertEquals([await receive.stop(), await dlq.stop()], [0, 0]);

  assertEquals(dlq.lines.length, 2 * count + 1);
  assertEquals(receive.matching(/^(not acked|reconnecting)/), []);
  assertEquals(
    receive.matching(/^deferred/).length,
    sample === "defer" ? count : 0,
  );
  for (const { raw } of [...receive.lines, ...dlq.lines]) {
    assertMatch(raw, /^[\d:.]{12} [^\p{Cc}\u202e\u2028]+$/u);
  }
  const letters = await place.dlq().list();
  assertEquals(
    letters.map(({ body }) => text(body)),
    Array(count).fill(failing),
  );
  assertEquals(await place.dlq().replay(), count);
  return letters;
}

testEach("kafka", "odd keys, ids and headers", async (place, sample, value) => {
  const { producer } = await rawKafka(place);
  const odd = [
    { timestamp: "5" },
    { key: NASTY, headers: { MessageId: NASTY, [NASTY]: NASTY, "": "" } },
    { key: INVALID, headers: { MessageId: INVALID, Raw: INVALID } },
    { key: "", headers: { MessageId: ["two", "ids"], Twice: ["1", "2"] } },
    { headers: { MessageId: "", HandledCount: "-1", ReplayCount: "9" } },
    { headers: { HandledCount: "999", OriginalTopic: place.topic } },
    { headers: { MessageId: "proto", constructor: "c", ["__proto__"]: "p" } },
    { headers: { MessageId: "x".repeat(300_000), Big: "y".repeat(600_000) } },
  ];
  const letters = await throughTheSample(place, sample, value, async () => {
    const send = (more) =>
      producer.send({ topic: place.topic, messages: [{ value, ...more }] });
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
  const unnamed = letters.find(({ timestamp }) => timestamp === 5);
  const [partition, offset] = ["OriginalPartition", "OriginalOffset"].map((
    name,
  ) => header(unnamed, name));
  assertEquals(unnamed.id, `${place.topic}-${partition}-${offset}`);
  const raw = letters.find(({ headers }) => headers.Raw);
  for (const kept of [raw.key, raw.headers.Raw, raw.headers.MessageId]) {
    assert(INVALID.equals(kept));
  }
});

testEach(
  "rabbitmq",
  "odd properties and headers",
  async (place, sample, body) => {
    const [channel, { topic }] = [await rawRabbit(place), place];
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
    const death = { queue: topic, reason: "expired", count: 1 };
    const userId = decodeURIComponent(new URL(place.options.url).username) ||
      "guest";
    const odd = [
      {},
      { messageId: NASTY, type: NASTY, headers: { [NASTY]: NASTY } },
      { messageId: "typed", headers: typed, correlationId: "c", priority: 9 },
      { messageId: "routed", CC: bystander, expiration: "50000", userId },
      {
        headers: { OriginalTopic: topic, HandledCount: -1, "x-death": [death] },
      },
      { headers: { OriginalTopic: "elsewhere", HandledCount: 9 } },
      { headers: { "x-death": "no list", HandledCount: { a: 1 } } },
    ];
    const letters = await throughTheSample(place, sample, body, async () => {
      for (const options of odd) {
        channel.sendToQueue(topic, Buffer.from(body), options);
      }
      await channel.waitForConfirms();
      return odd.length;
    });
    const byId = (id) => letters.find((letter) => letter.id === id);
    for (const name in typed) {
      assertEquals(
        byId("typed").headers[name],
        typed[name],
      );
    }
    assertEquals(byId("typed").properties, { correlationId: "c", priority: 9 });
    assertEquals([byId("routed").exchange, byId("routed").routingKey], [
      "",
      topic,
    ]);
    assertEquals((await channel.checkQueue(bystander)).messageCount, 1);
  },
);

testOn(
  ["rabbitmq"],
  "a queue with other arguments gets a remedy",
  async (place) => {
    const channel = await rawRabbit(place);
    await channel.assertQueue(place.topic, {
      arguments: { "x-queue-type": "quorum" },
    });
    for (
      const script of [place.task("reject:receive"), place.task("reject:send")]
    ) {
      assertEquals([await script.exited, script.lines.length], [1, 1]);
      assertMatch(script.lines[0].text, /inequivalent arg.*another --topic/);
    }
  },
);

testOn(
  ["rabbitmq"],
  "the viewer leaves the letters as they were",
  async (place) => {
    const [channel, dlq] = [await rawRabbit(place), `${place.topic}.dlq`];
    await channel.assertQueue(dlq, { arguments: DLQ_ARGUMENTS });
    const userId = decodeURIComponent(new URL(place.options.url).username);
    const headers = { big: { "!": "long", value: 2n ** 53n + 1n } };
    const ids = range(3000).map(String);
    for (const messageId of ids) {
      channel.sendToQueue(dlq, Buffer.of(), { messageId, userId, headers });
    }
    await channel.waitForConfirms();

    for (
      const [signal, seen] of [["SIGINT", 1], ["SIGKILL", 1], ["SIGINT", 3000]]
    ) {
      const viewer = place.script("reject:dlq");
      const shown = await viewer.prints(/^dead letter/, seen);
      await viewer.stop(signal);
      assertEquals(
        shown.map(({ text }) => text.split(" ")[2]),
        ids.slice(0, shown.length),
      );
      await until("the letters to go back", async () => {
        const { messageCount, consumerCount } = await channel.checkQueue(dlq);
        return consumerCount === 0 && messageCount === 3000;
      });
    }
    // A copy would have lost its user, and its count of deliveries.
    const { properties } = await channel.get(dlq);
    assertEquals([properties.messageId, properties.userId], ["1", userId]);
    assertEquals(properties.headers["x-delivery-count"], 3);
  },
);

testOn(
  ["rabbitmq"],
  "the viewer won't read a DLQ that could drop a letter",
  async (place) => {
    const [channel, dlq] = [await rawRabbit(place), `${place.topic}.dlq`];
    await channel.assertQueue(dlq, { arguments: { "x-queue-type": "quorum" } });
    channel.sendToQueue(dlq, Buffer.from("a"));
    await channel.waitForConfirms();
    const viewer = place.task("reject:dlq");
    assertEquals([await viewer.exited, viewer.lines.length], [1, 1]);
    assertMatch(viewer.output, /inequivalent arg.*with deno task dlq/);
    assertEquals((await channel.get(dlq)).fields.redelivered, false);
  },
);

testOn(
  ["rabbitmq"],
  "the viewer shows what RabbitMQ dead-lettered",
  async (place) => {
    const channel = await rawRabbit(place);
    const viewer = place.task("reject:dlq");
    await viewer.prints(/^waiting/);
    const { queue } = await channel.assertQueue("", {
      exclusive: true,
      messageTtl: 0,
      deadLetterExchange: "",
      deadLetterRoutingKey: `${place.topic}.dlq`,
    });
    channel.sendToQueue(queue, Buffer.from("{}"));
    await viewer.prints(/^ {2}x-first-death-reason: "expired"$/);
    assertEquals(viewer.lines[1].text, "dead letter (no id) {} from elsewhere");
    assert(!/undefined|object Object/.test(viewer.output), viewer.output);
  },
);

testOn(["kafka"], "the viewer shows another tool's letter", async (place) => {
  const [raw, topic] = [await rawKafka(place), `${place.topic}.dlq`];
  await raw.create(topic);
  const headers = { "__connect.errors.exception.message": "no schema" };
  await raw.producer.send({ topic, messages: [{ value: "{}", headers }] });
  const viewer = place.task("reject:dlq");
  const shown = await viewer.prints(/^(dead letter| )/, 2);
  assertEquals(shown.map(({ text }) => text), [
    "dead letter (no id) {} from elsewhere",
    "  __connect.errors.exception.message: no schema",
  ]);
});

testOn(["kafka"], "a sample hides aborted records", async (place) => {
  const { kafka, producer } = await rawKafka(place);
  const receive = place.task("reject:receive");
  await receive.prints(/^waiting/);
  await receive.stop();
  const send = (by, n) =>
    by.send({
      topic: place.topic,
      messages: [{ key: "k", value: greeting(n) }],
    });
  async function begin(name) {
    const own = kafka.producer({ transactionalId: `${place.topic}.${name}` });
    await own.connect();
    place.stack.defer(() => own.disconnect());
    return own.transaction();
  }
  // They overlap, and the later one ends first.
  const [a, b] = [await begin("a"), await begin("b")];
  for (const [by, n] of [[a, 1], [b, 2], [a, 3], [b, 4]]) await send(by, n);
  await b.abort();
  await a.abort();
  await send(producer, 6);
  const [first] = await place.task("reject:receive").prints(/^received/);
  assertEquals(first.text, "received Hello #6 (attempt 1)");
});

testOn(
  ["kafka"],
  "a sample refuses a DLQ that could lose a copy",
  async (place) => {
    const raw = await rawKafka(place);
    await raw.create(`${place.topic}.dlq`, { "cleanup.policy": "compact" });
    const receive = place.task("reject:receive");
    assertEquals([await receive.exited, receive.lines.length], [1, 1]);
    assertMatch(
      receive.lines[0].text,
      /could lose messages: set its cleanup.policy/,
    );
  },
);

testOn(["kafka"], "a codec that kafkajs lacks is one line", async (place) => {
  const raw = await rawKafka(place);
  await raw.create(place.topic, { "compression.type": "snappy" });
  await place.send(greeting(1));
  const receive = place.task("reject:receive");
  assertEquals(await receive.exited, 1);
  assertMatch(receive.lines.at(-1).text, /^Snappy .*Register a codec/);
});
