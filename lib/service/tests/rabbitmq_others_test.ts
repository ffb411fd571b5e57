// SPDX-License-Identifier: MIT

// RabbitMQ among other clients, and with queues that other people own.

import { Buffer } from "node:buffer";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import {
  deferMessageOnError,
  DontAckAction,
  rejectMessageOnError,
} from "../pump.ts";
import { Connection } from "../rabbitmq/connection.ts";
import { text } from "./fakes.ts";
import { fail, greeting, range, sleep, testOn, until } from "./harness.ts";
import { rawRabbit } from "./raw.ts";

const test = (name, body) => testOn(["rabbitmq"], name, body);

const THEIRS = {
  "a classic queue": () => ({}),
  "a plain quorum queue": () => ({ "x-queue-type": "quorum" }),
  "a queue with its own dead-lettering": (topic) => ({
    "x-queue-type": "quorum",
    "x-delivery-limit": 3,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": `${topic}.dlq`,
  }),
};

for (const [kind, argumentsFor] of Object.entries(THEIRS)) {
  test(`${kind} is used as it is`, async (place) => {
    const channel = await rawRabbit(place);
    await channel.assertQueue(place.topic, {
      arguments: argumentsFor(place.topic),
    });
    await channel.assertQueue(`${place.topic}.dlq`);
    await place.send("stuck", "failing");
    const receiver = await place.listen(
      deferMessageOnError(({ body, attempt }) => {
        if (body === "failing") return fail();
        if (attempt <= 30) throw new DontAckAction();
      }),
      { pause: 5 },
    );
    await receiver.logs(/^rejected/);
    assertEquals(receiver.bodies(), [
      ...Array(31).fill("stuck"),
      "failing",
      "failing",
    ]);
    assertEquals(await place.dlq().replay(), 1);
    await receiver.logs(/^rejected/, 2);
  });
}

test("a DLQ or wait queue that would lose copies is refused", async (place) => {
  const channel = await rawRabbit(place);
  for (
    const [suffix, options] of [["retry.200", {}], ["dlq", {
      autoDelete: true,
    }]]
  ) {
    await channel.deleteQueue(`${place.topic}.${suffix}`);
    await channel.assertQueue(`${place.topic}.${suffix}`, options);
    const { message } = await assertRejects(
      () => place.start().done,
      Error,
      "could lose messages",
    );
    assert(message.includes(`${place.topic}.${suffix}`));
  }
});

test("the route is as first published, and a retry takes no other", async (place) => {
  const channel = await rawRabbit(place);
  const { topic } = place;
  const receiver = await place.listen(deferMessageOnError(fail));
  const { queue: other } = await channel.assertQueue("", { exclusive: true });
  await channel.assertExchange(topic, "topic", { autoDelete: true });
  for (const queue of [topic, other]) {
    await channel.bindQueue(queue, topic, "#");
  }
  const headers = { OriginalRoutingKey: "forwarded" };
  channel.publish(topic, "order.paid", Buffer.from("a"), {
    headers,
    CC: "also",
  });
  await receiver.logs(/^rejected/);
  const letters = [...await place.dlq().list(), ...await place.dlq().list()];
  await place.dlq().replay();
  await receiver.sees(4);
  for (
    const { exchange, routingKey } of [
      ...letters,
      ...receiver.seen.map((m) => m.envelope),
    ]
  ) {
    assertEquals([exchange, routingKey], [topic, "order.paid"]);
  }
  assertEquals((await channel.checkQueue(other)).messageCount, 1);
});

test("a letter that RabbitMQ dead-lettered keeps its route and x-death", async (place) => {
  const channel = await rawRabbit(place);
  const { topic } = place;
  const dlq = `${topic}.dlq`;
  await channel.assertQueue(topic, {
    deadLetterExchange: "",
    deadLetterRoutingKey: dlq,
  });
  await channel.assertQueue(dlq, { arguments: { "x-queue-type": "quorum" } });
  await channel.bindQueue(topic, "amq.direct", topic);
  channel.publish("amq.direct", topic, Buffer.from("a"), { expiration: 1 });
  await until(
    "a letter",
    async () => (await channel.checkQueue(dlq)).messageCount,
  );
  const [{ id }] = await place.dlq().list(); // It came with no id.
  for (const _ of range(3)) {
    assertEquals((await place.dlq().list({ id }))[0].exchange, "amq.direct");
  }
  await place.dlq().replay({ id });
  const receiver = await place.listen();
  await receiver.sees(1);
  assertEquals(receiver.seen[0].envelope.exchange, "amq.direct");
});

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
  const sample = place.task("reject:receive");
  await sample.prints(/^waiting/);
  channel.sendToQueue(place.topic, Buffer.from(greeting(5)), options);
  await sample.prints(/^rejected/);
  await sample.stop();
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

test("a message that kills the process can be rejected on its count", async (place) => {
  // Its delivery limit would drop the message at the fifth delivery.
  const args = { "x-queue-type": "quorum", "x-delivery-limit": 3 };
  await (await rawRabbit(place)).assertQueue(place.topic, { arguments: args });
  await place.send(JSON.stringify({ n: 1, fate: "deadly", failures: 7 }));
  for (const _ of range(7)) {
    assertEquals(await place.worker({ delays: [] }).exited, -1);
  }
  await place.worker({ delays: [] }).prints(/^rejected .*delivered 8 times/);
});

test("restarts use up no delivery limit, and keep the order", async (place) => {
  const args = { "x-queue-type": "quorum", "x-delivery-limit": 2 };
  await (await rawRabbit(place)).assertQueue(place.topic, { arguments: args });
  await place.send("stuck", "behind");
  const stuck = () => Promise.reject(new DontAckAction());
  for (const _ of range(2)) {
    const receiver = await place.listen(stuck);
    await receiver.sees(1);
    await receiver.stop();
  }
  // Its spare is now behind the other, but it is still handled first, and once.
  const third = await place.listen(({ attempt, body }) =>
    body === "stuck" && attempt < 4 && stuck()
  );
  await third.sees(5);
  await sleep(500);
  await third.stop();
  assertEquals(third.bodies(), [...Array(4).fill("stuck"), "behind"]);

  await place.send(...range(20));
  for (const _ of range(9)) {
    const receiver = await place.listen(stuck, { concurrency: 10 });
    await receiver.sees(20);
    await sleep(100);
    await receiver.stop();
  }
  const last = await place.listen(rejectMessageOnError(fail), {
    concurrency: 10,
  });
  await last.logs(/^rejected/, 20);
  const bodies = (await place.letters(20)).map(({ body }) => +text(body));
  assertEquals(bodies.sort((a, b) => a - b), range(20));
});

test("a spare whose confirm is lost is acked with its message", async (place) => {
  await place.send("worn");
  const channel = await rawRabbit(place);
  for (const _ of range(2)) {
    channel.nack(await until("it", () => channel.get(place.topic)));
  }
  const { store } = Connection.prototype;
  place.stack.defer(() => Connection.prototype.store = store);
  Connection.prototype.store = async function (...given) {
    await store.apply(this, given);
    const ready = async () =>
      (await channel.checkQueue(place.topic)).messageCount;
    await until("the spare to leave", async () => await ready() === 0);
    await sleep(300);
    throw new Error("the connection broke");
  };
  const first = await place.listen(() => {}, { concurrency: 2 });
  await first.sees(1);
  await first.stop();
  await place.send("next");
  const second = await place.listen();
  await second.sees(1);
  assertEquals([first.bodies(), second.bodies()], [["worn"], ["next"]]);
});
