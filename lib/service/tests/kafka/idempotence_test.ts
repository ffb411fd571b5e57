// SPDX-License-Identifier: MIT

// A confirmed send is stored once and in its place, and a cluster that refuses
// an idempotent producer still takes our sends.

import { Buffer } from "node:buffer";
import { once } from "node:events";
import { createConnection } from "node:net";
import { assert, assertEquals, assertRejects } from "@std/assert";
import { testOn, until } from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { proxied } from "./proxy.ts";
import { remake } from "./records.ts";

const test = (name, body) => testOn(["kafka"], name, body);
const [PRODUCE, INIT_PRODUCER_ID] = [0, 22];
const NO_LEADER = 5;
const apiOf = (request) => request.readInt16BE(4);
const NO_RETRY = { retry: { retries: 0 } };

async function send(via, { topic }, ...bodies) {
  for (const body of bodies) await via.send(topic, { key: "k", body });
}

/** Each record's body, and the id of the producer that wrote it. */
async function stored(place) {
  const { topic } = place;
  const raw = await rawKafka(place);
  const { high } = await raw.size(topic);
  const consumer = raw.kafka.consumer({ groupId: topic, maxWaitTimeInMs: 20 });
  place.stack.defer(() => consumer.disconnect());
  await consumer.subscribe({ topic, fromBeginning: true });
  const all = [];
  await consumer.run({ eachMessage: ({ message }) => void all.push(message) });
  await until("every record", () => all.length === high);
  return {
    bodies: all.map(({ value }) => `${value}`).join(" "),
    ids: all.map(({ batchContext }) => +batchContext.producerId),
  };
}

/** Where `codeFor` gives an error, Kafka's answer to that request has it. */
function refuse(proxy, api, codeFor) {
  let code;
  proxy.onRequest = (request, socket) => {
    code = apiOf(request) === api && codeFor(request, socket);
    if (!code || api !== PRODUCE) return;
    // With a wrong checksum, Kafka stores nothing.
    return Buffer.concat([request.subarray(0, -1), Buffer.of(1)]);
  };
  proxy.onAnswer = (answer) => {
    if (!code) return;
    // For a Produce, it follows the topic's name and the partition's number.
    const at = api === PRODUCE ? 22 + answer.readInt16BE(12) : 12;
    answer.writeInt16BE(code, at);
    code = undefined;
  };
}

test("a write that we gave up on, and that lands late, is dropped", async (place) => {
  const { proxy, via } = await proxied(place);
  await send(via, place, "v1");
  const deliver = abandonNextWrite(place, proxy);
  await send(via, place, "v2", "v3", "v4", "v5");
  await deliver();
  assertEquals((await stored(place)).bodies, "v1 v2 v3 v4 v5");
});

/** Holds back the next write, and gives a way to deliver it later. */
function abandonNextWrite(place, proxy, onRequest = () => {}) {
  let abandoned;
  proxy.onRequest = (request, socket) => {
    if (apiOf(request) !== PRODUCE || abandoned) {
      return onRequest(request, socket);
    }
    abandoned = request;
    socket.resetAndDestroy();
    return Buffer.of();
  };
  return async () => {
    const [host, port] = place.options.brokers[0].split(":");
    const late = createConnection({ host, port: +port });
    late.write(abandoned);
    await once(late, "data");
    late.destroy();
  };
}

test("so is one that lands after a spell with no leader", async (place) => {
  const { proxy, via } = await proxied(place, { retry: { retries: 1 } });
  await send(via, place, "v1");
  let [refusals, isRefused] = [0, false];
  const deliver = abandonNextWrite(place, proxy, (request) => {
    isRefused = apiOf(request) === PRODUCE && refusals++ === 0;
    if (isRefused) {
      return Buffer.concat([request.subarray(0, -1), Buffer.of(1)]);
    }
  });
  proxy.onAnswer = (answer) => {
    if (isRefused) answer.writeInt16BE(NO_LEADER, 22 + answer.readInt16BE(12));
    isRefused = false;
  };
  await send(via, place, "v2", "v3");
  await deliver();
  assertEquals((await stored(place)).bodies, "v1 v2 v3");
});

test("so is one whose request for an id was hung up on once", async (place) => {
  const { proxy, via } = await proxied(place);
  let asked = 0;
  const deliver = abandonNextWrite(place, proxy, (request, socket) => {
    if (apiOf(request) !== INIT_PRODUCER_ID || asked++ > 0) return;
    socket.end();
    return Buffer.of();
  });
  await send(via, place, "v1", "v2");
  await deliver();
  assertEquals((await stored(place)).bodies, "v1 v2");
});

test("two senders that are given one id lose nothing", async (place) => {
  let id; // As from a cluster that has come back empty.
  async function sender() {
    const { proxy, via } = await proxied(place);
    let [asked, isFirstAsk] = [0, false];
    proxy.onRequest = (request) => {
      isFirstAsk = apiOf(request) === INIT_PRODUCER_ID && asked++ === 0;
    };
    proxy.onAnswer = (answer) => {
      if (isFirstAsk) {
        answer.writeBigInt64BE(id ??= answer.readBigInt64BE(14), 14);
      }
      isFirstAsk = false;
    };
    return via;
  }
  const [first, second] = [await sender(), await sender()];
  await send(first, place, "a");
  await send(second, place, "b", "c");
  await send(first, place, "d");
  assertEquals((await stored(place)).bodies, "a b c d");
});

test("a write whose answer is lost is stored once, and the next has a new id", async (place) => {
  const { proxy, via } = await proxied(place);
  await send(via, place, "a");
  proxy.onAnswer = () => {
    proxy.onAnswer = () => {};
    proxy.reset();
  };
  await send(via, place, "b", "c");
  const { bodies, ids: [a, b, c] } = await stored(place);
  assertEquals(bodies, "a b c");
  assert(a >= 0 && a === b && c > b, `${[a, b, c]}`);
});

test("a send after one that failed is not taken for its duplicate", async (place) => {
  const { proxy, via } = await proxied(place, NO_RETRY);
  await send(via, place, "a");
  proxy.onAnswer = () => {
    proxy.onAnswer = () => {};
    proxy.reset();
  };
  await assertRejects(() => send(via, place, "unconfirmed"), Error);
  await send(via, place, "b");
  assertEquals((await stored(place)).bodies, "a unconfirmed b");
});

test("sends go on to a topic that was made afresh", async (place) => {
  await (await rawKafka(place)).create(place.topic, {}, { numPartitions: 1 });
  await place.send("old", "old");
  await remake(place, place.topic, ["a"]);
  await place.send("b", "c");
  assertEquals((await stored(place)).bodies, "a b c");
});

const [LOADING, NO_ACL, OUT_OF_ORDER, UNKNOWN_ID] = [14, 31, 45, 59];
const times = (count, code) => () => count-- > 0 && code;
/** A plain batch of one record has the id -1, epoch 0, sequence 0 and count 1. */
const PLAIN = Buffer.from("ffffffffffffffff00000000000000000001", "hex");
const isNumbered = (request) => !request.includes(PLAIN);

for (
  const [cluster, api, codeFor, hasIds] of [
    ["has no ids for a moment", INIT_PRODUCER_ID, times(2, LOADING), true],
    ["has no ids for long", INIT_PRODUCER_ID, () => LOADING, false],
    ["wants the IdempotentWrite ACL", INIT_PRODUCER_ID, () => NO_ACL, false],
    [
      "hangs up when asked for an id",
      INIT_PRODUCER_ID,
      (_, socket) => void socket.end(),
      false,
    ],
    ["has lost our last batches", PRODUCE, times(1, OUT_OF_ORDER), true],
    ["has forgotten our id", PRODUCE, times(1, UNKNOWN_ID), true],
    ["takes no numbered batch", PRODUCE, (r) => isNumbered(r) && NO_ACL, false],
  ]
) {
  test(`a cluster that ${cluster} takes our sends, with no retry`, async (place) => {
    const { proxy, via } = await proxied(place, NO_RETRY);
    refuse(proxy, api, codeFor);
    await send(via, place, "a", "b");
    const { bodies, ids } = await stored(place);
    assertEquals([bodies, ids.map((id) => id >= 0)], ["a b", [hasIds, hasIds]]);
  });
}

test("idempotent: false asks for no id, and true does not do without", async (place) => {
  await send(
    await place.connect({ producer: { idempotent: false } }),
    place,
    "a",
  );
  const { proxy, via } = await proxied(place, {
    producer: { idempotent: true },
  });
  refuse(proxy, INIT_PRODUCER_ID, () => NO_ACL);
  await assertRejects(
    () => send(via, place, "b"),
    Error,
    "Cluster authorization failed",
  );
  assertEquals(await stored(place), { bodies: "a", ids: [-1] });
});
