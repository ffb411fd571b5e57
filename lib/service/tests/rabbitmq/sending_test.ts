// SPDX-License-Identifier: MIT

// What RabbitMQ stores agrees with the call that sent it.

import { Buffer } from "node:buffer";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { deferMessageOnError, rejectMessageOnError } from "../../public.ts";
import { fail, testOn } from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";

const test = (name, body) => testOn(["rabbitmq"], name, body);

test("a number in a header keeps its value and its type", async (place) => {
  const channel = await rawRabbit(place);
  const as = (type, value) => ({ "!": type, value });
  const headers = {
    Small: as("int64", 12),
    Long: as("int64", "9007199254740993"),
    Whole: as("double", 2),
    Inner: { List: [as("int32", 1), as("float", 0.5), as("uint8", 200)] },
    Nanos: as("timestamp", "1798761600000000001"),
  };
  const options = {
    headers,
    contentType: "application/json",
    contentEncoding: "",
  };
  const first = await place.listen(rejectMessageOnError(fail));
  channel.sendToQueue(place.topic, Buffer.from("a"), options);
  await first.logs(/^rejected/);
  await first.stop();
  await place.dlq().list();
  await place.dlq().replay();
  const receiver = await place.listen(deferMessageOnError(fail));
  await receiver.logs(/^rejected/);
  for (const { envelope: { headers: seen } } of receiver.seen) {
    assertEquals([seen.Small, seen.Long, seen.Whole, seen.Inner], [
      12,
      headers.Long,
      2,
      { List: [1, 0.5, 200] },
    ]);
  }

  // The bytes on the wire, after a reject, a look, a replay and a retry.
  const wire = [];
  const socket = channel.connection.stream;
  const read = socket.read.bind(socket);
  socket.read = () => (wire.push(read()), wire.at(-1));
  await channel.get(`${place.topic}.dlq`);
  const hex = Buffer.concat(wire.filter(Boolean)).toString("hex");
  const expected = [
    ["Smalll", "000000000000000c"],
    ["Longl", "0020000000000001"],
    ["Wholed", "4000000000000000"],
    ["ListA", "0000000c" + "4900000001" + "663f000000" + "42c8"],
    ["NanosT", 1798761600000000001n.toString(16)],
  ];
  for (const [nameAndTag, value] of expected) {
    assert(
      hex.includes(Buffer.from(nameAndTag).toString("hex") + value),
      nameAndTag,
    );
  }
});

test("a body that is too large is named, and fails alone", async (place) => {
  const send = (body) => place.broker.send(place.topic, { body });
  const results = await Promise.allSettled(
    ["a", new Uint8Array(17 * 2 ** 20), "b"].map(send),
  );
  assertEquals(results.map(({ status }) => status[0]).join(""), "frf");
  assertMatch(
    results[1].reason.message,
    new RegExp(`in ${place.topic}: .*larger than .*max size`),
  );
  const receiver = await place.listen();
  await receiver.sees(2);
  assertEquals(receiver.bodies(), ["a", "b"]);
});

test("a copy has the handler's edits, and the other numbers' types", async (place) => {
  const { topic, broker } = place;
  const long = (value) => ({ "!": "int64", value });
  const headers = {
    Edited: long(1),
    Deleted: long(2),
    Text: long(3),
    Kept: long(4),
    Inner: { List: [long(5), long(6)] },
  };
  const receiver = await place.listen(async ({ envelope }) => {
    if (envelope.headers.Edited !== 1) return;
    Object.assign(envelope.headers, { Edited: 1.5, Text: "three" });
    delete envelope.headers.Deleted;
    envelope.headers.Inner.List[0] = 50;
    await broker.sendCopy(topic, envelope, topic);
  });
  await broker.send(topic, { body: "", headers });
  await receiver.sees(2);
  const { headers: stored, typedHeaders } = receiver.seen[1].envelope;
  const Inner = { List: [50, 6] };
  assertEquals(stored, { Edited: 1.5, Text: "three", Kept: 4, Inner });
  assertEquals([typedHeaders.Kept, typedHeaders.Inner.List[1]], [
    long(4),
    long(6),
  ]);
});

test("what a message says is stored, or it is refused", async (place) => {
  const { topic, broker } = place;
  const channel = await rawRabbit(place);
  const headers = { Bytes: Uint8Array.of(1), List: [Uint8Array.of(2)] };
  const properties = { type: "paid", expiration: 60_000 };
  const message = { id: "m", body: Buffer.of(), headers, properties };
  const calls = [
    (more) => broker.send(topic, { ...message, ...more }),
    (more) => broker.publish("", topic, { ...message, ...more }),
    (more) => broker.sendCopy(topic, { ...message, ...more }, topic),
  ];
  const slips = [
    [{ properties: { messageId: "other" } }, "unknown option messageId"],
    [{ properties: { headers: { A: 1 } } }, "unknown option headers"],
    [{ headers: { At: new Date() } }, "a header can't hold a Date"],
  ];
  for (const call of calls) {
    for (const [more, said] of slips) {
      await assertRejects(() => call(more), Error, said);
    }
    await call();
    const { properties: stored } = await channel.get(topic, { noAck: true });
    const { messageId, type, expiration, deliveryMode } = stored;
    assertEquals([messageId, type, expiration, deliveryMode], [
      "m",
      "paid",
      "60000",
      2,
    ]);
    assertEquals(stored.headers.Bytes, Buffer.of(1));
    assertEquals(stored.headers.List, [Buffer.of(2)]);
  }
});

test("a slip in a URL's query is refused", async (place) => {
  for (const name of ["heartbeet", "vhost"]) {
    const url = `${place.options.url}?heartbeat=5&${name}=5`;
    const said = `unknown option ${name}: the query of url takes { heartbeat,`;
    await assertRejects(() => place.connect({ url }), TypeError, said);
  }
});
