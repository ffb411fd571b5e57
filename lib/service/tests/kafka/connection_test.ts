// SPDX-License-Identifier: MIT

// Connections that stall, break and close.

import { once } from "node:events";
import { createConnection, createServer } from "node:net";
import { assert, assertEquals } from "@std/assert";
import { freePort } from "../../../../compose/brokers/ports.ts";
import { Script } from "../../../../compose/demo/script.ts";
import { connectTo } from "../../../../compose/harness/connect.ts";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import {
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { RejectMessageAction } from "../../public.ts";
import { within } from "../../transport/session.ts";
import { proxied } from "./proxy.ts";

const test = (name, body) => testOn(["kafka"], name, body);
const reject = () => Promise.reject(new RejectMessageAction());

for (
  const [fault, cause, line] of [
    [
      "stops answering",
      (s) => s.removeAllListeners("data"),
      /stopped answering/,
    ],
    [
      "drops it",
      (s) => s.destroy(new Error("reset")),
      /Connection error: reset/,
    ],
  ]
) {
  test(`a receiver says so when its broker ${fault}, and recovers`, async (place) => {
    const sockets = [];
    function socketFactory({ host, port, onConnect }) {
      sockets.push(createConnection({ host, port }, onConnect));
      return sockets.at(-1);
    }
    // The first broker in the list is down, which must not matter.
    const brokers = [`127.0.0.1:${freePort()}`, ...place.options.brokers];
    const options = {
      ...place.options,
      brokers,
      socketFactory,
      requestTimeout: 3000,
    };
    const via = place.stack.use(await connectTo("kafka", options));
    const receiver = await place.listen(() => {}, { via });
    await sleep(1500);
    assertEquals(receiver.lines.filter((line) => /^reconn/.test(line)), []);
    sockets.forEach(cause);
    await receiver.logs(line);
    await receiver.logs(/^waiting/, 2);
    await place.send("a");
    await receiver.sees(1);
  });
}

test("close leaves no socket to a stalled broker, and settles every send", async (place) => {
  const { topic } = place;
  // With no timeout, only close itself can end a request.
  const { proxy, via } = await proxied(place, { enforceRequestTimeout: false });
  await via.send(topic, { body: "first" });
  const receiver = await place.listen(() => {
    proxy.stalled = true;
    return reject(); // Its copy is never confirmed.
  }, { via, grace: 100 });
  await receiver.sees(1);
  const sends = Promise.allSettled([
    ...range(1200).map((n) => via.send(topic, { body: `${n}` })),
    via.send(`${topic}.other`, { body: "needs an admin" }),
  ]);
  const listing = via.deadLetters({ topic }).list().catch((error) => error);
  await via.close();
  assertEquals(proxy.sockets.filter((socket) => !socket.destroyed).length, 0);
  const opened = proxy.sockets.length;
  assert((await sends).every(({ status }) => status === "rejected"));
  assert(await listing instanceof Error);
  await receiver.done;
  await sleep(1500); // Longer than any wait of kafkajs's between tries.
  assertEquals(proxy.sockets.length, opened);

  const next = await place.listen();
  await next.sees(1);
  assertEquals(next.bodies(), ["first"]);
});

test("a join with many partitions opens no socket that it doesn't use", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic, {}, { numPartitions: 32 });
  const messages = range(32).map((n) => ({ partition: n - 1, value: "a" }));
  await raw.producer.send({ topic, messages });
  const first = await place.listen();
  await first.sees(32);
  await first.stop(); // The next join checks each partition's commit.
  const sockets = [];
  function socketFactory({ host, port, onConnect }) {
    const slowly = () => setTimeout(onConnect, 100); // As with TLS.
    sockets.push(createConnection({ host, port }, slowly));
    return sockets.at(-1);
  }
  await place.listen(() => {}, { via: await place.connect({ socketFactory }) });
  const isUsed = (socket) => socket.bytesWritten > 0;
  await until("a request on each", () => sockets.every(isUsed));
});

test("a process exits after close, though a connection opened too late", async (place) => {
  const accepted = [];
  const hung = createServer({ allowHalfOpen: true }, (socket) => {
    accepted.push(socket.on("error", () => {}));
  });
  await once(hung.listen(0, "127.0.0.1"), "listening");
  place.stack.defer(() => {
    for (const socket of accepted) socket.destroy();
    hung.close();
  });
  const script = place.stack.use(
    new Script([
      ...["run", "-A", "lib/service/tests/kafka/late-connection.ts"],
      ...[`127.0.0.1:${hung.address().port}`, place.options.brokers[0]],
    ]),
  );
  await script.prints(/^closed/);
  assertEquals(await within(30_000, script.exited), 0);
});

test("kafkajs logs no error for the sockets that we close", async (place) => {
  const entries = [];
  const logCreator = () => ({ log }) => entries.push(log.message);
  await (await place.listen()).stop(); // It creates the topics.
  const via = await place.connect({ logLevel: 1, logCreator });
  await via.send(place.topic, { body: "a" });
  await via.close();
  await sleep(100);
  assertEquals(entries.filter((text) => /^Connection/.test(text)), []);
});

test("close lets a send that is under way finish", async (place) => {
  const via = await place.connect();
  await via.send(place.topic, { body: "a" });
  const sent = via.send(place.topic, { id: "b", body: "b" });
  await via.close();
  assertEquals(await sent, "b");
});

test("a watch reconnects, and still hides marked letters", async (place) => {
  const ids = await place.fill(9);
  await place.dlq().purge({ where: ({ id }) => id > 3 });
  const { proxy, via } = await proxied(place);
  const [shown, log] = [[], memoryLog()];
  const watching = via.deadLetters({ topic: place.topic, log })
    .watch(({ id }) => shown.push(id));
  await until("three letters", () => shown.length === 3);
  proxy.onRequest = (_, socket) => void socket.resetAndDestroy();
  await until("the loss", () => log.lines.some((line) => /^reconn/.test(line)));
  proxy.onRequest = () => {};
  const late = { id: "late", body: null, headers: {} };
  await place.broker.sendCopy(`${place.topic}.dlq`, late, place.topic);
  await until("the late one", () => shown.includes("late"));
  await via.close();
  await watching;
  assertEquals(new Set(shown), new Set([...ids.slice(0, 3), "late"]));
});
