// SPDX-License-Identifier: MIT

// Whatever another client can send goes through a wait queue, the DLQ and a
// replay.

import { Buffer } from "node:buffer";
import { assertEquals, assertRejects } from "@std/assert";
import {
  deferMessageOnError,
  DontAckAction,
  rejectMessageOnError,
} from "../../public.ts";
import { text } from "../../../../compose/harness/fakes.ts";
import {
  fail,
  range,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";

const test = (name, body) => testOn(["rabbitmq"], name, body);

const NASTY = "a\nb\r\x1b[2J\x07\u202e\u2028%c%s'\"\0";
const INVALID = Buffer.alloc(255, 0xff); // Three times as long once it is read.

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

test("odd properties and headers", async (place) => {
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
      headers: { OriginalTopic: topic, "x-first-death-queue": { toString: 1 } },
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

  const receiver = await place.listen(deferMessageOnError(fail), {
    delays: [20],
  });
  for (const options of odd) {
    channel.sendToQueue(topic, Buffer.from("a"), options);
  }
  await channel.waitForConfirms();
  for (const message of raw) publishRaw(rawChannel, topic, "a", ...message);
  const count = odd.length + raw.length;
  await receiver.logs(/^rejected/, count);
  const before = await place.dlq().list();
  assertEquals(await place.dlq().list(), before); // Looking changes nothing.
  assertEquals(await place.dlq().replay(), count);
  await receiver.logs(/^rejected/, 2 * count);
  assertEquals(
    receiver.lines.filter((line) => /^(not acked|reconnecting)/.test(line)),
    [],
  );

  const letters = await place.letters(count);
  assertEquals(letters.map(({ body }) => text(body)), Array(count).fill("a"));
  const byId = (id) => letters.find((letter) => letter.id === id);
  for (const name in typed) {
    assertEquals(byId("typed").headers[name], typed[name]);
  }
  assertEquals(byId("typed").properties, { correlationId: "c", priority: 9 });
  assertEquals(byId("routed").properties, {});
  assertEquals((await channel.checkQueue(bystander)).messageCount, 1);
  const { Small, Big, CutHeaders, RejectionReason } = byId("full").headers;
  assertEquals([Small, Big, CutHeaders], ["kept", undefined, "Big"]);
  assertEquals(RejectionReason, "RetriesExhausted");
});

test("equal messages with no id are counted and named apart", async (place) => {
  const channel = await rawRabbit(place);
  const receiver = await place.listen(({ attempt }) => {
    if (attempt < 3) throw new DontAckAction();
  });
  for (const _ of range(2)) channel.sendToQueue(place.topic, Buffer.from("a"));
  await receiver.sees(6);
  assertEquals(receiver.seen.map(({ attempt }) => attempt), [1, 2, 3, 1, 2, 3]);
  assertEquals(new Set(receiver.seen.map(({ id }) => id)).size, 2);
});

test("a copy fits the frame size that was agreed", async (place) => {
  const url = new URL(place.options.url);
  url.searchParams.set("frameMax", "8192");
  const via = await place.connect({ url: url.href });
  const deep = (n) => new Error("é".repeat(200), n && { cause: deep(n - 1) });
  const handler = rejectMessageOnError(() => Promise.reject(deep(4)));
  const receiver = await place.listen(handler, { via });
  const [fits, huge] = [6000, 9000].map((size) => ({ Big: "x".repeat(size) }));
  await via.send(place.topic, { body: "a", headers: fits });
  const refused = () => via.send(place.topic, { body: "b", headers: huge });
  await assertRejects(refused, Error, "raise frameMax");
  await place.broker.send(place.topic, { body: "c", headers: huge });
  await receiver.logs(/^rejected/, 2);
  const dlq = via.deadLetters({ topic: place.topic });
  await dlq.list();
  const letters = await dlq.list();
  assertEquals(
    letters.map(({ headers }) => [headers.Big, headers.CutHeaders]),
    [
      [fits.Big, "RejectionError (shortened)"],
      [undefined, "Big"],
    ],
  );
});

for (const type of ["quorum", "classic"]) {
  test(`${type}: a sample's copy has no route, and a stale count`, async (place) => {
    const { topic } = place;
    const channel = await rawRabbit(place);
    await channel.assertQueue(topic, { arguments: { "x-queue-type": type } });
    const first = await place.listen(() => Promise.reject(new DontAckAction()));
    const headers = {
      OriginalTopic: topic,
      HandledCount: 1,
      "x-delivery-count": 15,
    };
    channel.sendToQueue(`${topic}.retry.200`, Buffer.from("a"), { headers });
    await first.sees(1);
    await first.stop();
    const second = await place.listen(rejectMessageOnError(fail));
    await second.logs(/^rejected/);
    const seen = (
      { seen: [{ deferrals, envelope }] },
    ) => [deferrals, envelope.deliveries, envelope.exchange];
    assertEquals([first, second].map(seen), [[1, 1, undefined], [
      1,
      2,
      undefined,
    ]]);

    channel.sendToQueue(`${topic}.dlq`, Buffer.from("b"), { headers });
    await channel.waitForConfirms();
    assertEquals(await place.dlq().replay(), 2);
    await until("the replay", () => second.bodies().includes("b"));
    assertEquals(second.seen.at(-1).attempt, 1);
    assertEquals(second.lines.filter((line) => /^moved/.test(line)), []);
  });
}
