// SPDX-License-Identifier: MIT

// Connections that stall, break and close.

import { createConnection } from "node:net";
import { assert, assertEquals } from "@std/assert";
import { freePort } from "../../../../compose/brokers/ports.ts";
import { connectTo } from "../../../../compose/harness/connect.ts";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import {
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { RejectMessageAction } from "../../pump.ts";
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
