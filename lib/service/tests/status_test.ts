// SPDX-License-Identifier: MIT

// Every transport: status, a limit, and a replay with a mended body.

import { assert, assertEquals, assertRejects } from "@std/assert";
import { DeferMessageAction, RejectMessageAction } from "../public.ts";
import { text } from "../../../compose/harness/fakes.ts";
import {
  header,
  sleep,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";

const bodies = (letters) => letters.map(({ body }) => text(body));
const rejectAll = ({ body }) => {
  throw new RejectMessageAction(body);
};

testOn(TRANSPORTS, "status counts what waits, and why", async (place) => {
  const delays = [120_000, 300_000];
  const receiver = await place.listen((message) => {
    if (!+message.body) return rejectAll(message);
    throw new DeferMessageAction("", { delay: +message.body });
  }, { delays });
  const began = new Date().toISOString();
  await place.send("rare", "common", 300_000, 120_000, "common", 300_000);
  await receiver.logs(/^(rejected|deferred)/, 6);

  const { waiting, letters, groups } = await place.dlq().status();
  assertEquals(waiting.filter(({ count }) => count > 0), [
    { delay: 120_000, count: 1 },
    { delay: 300_000, count: 2 },
  ]);
  assertEquals(letters, 3);
  assertEquals(
    groups.map(({ count, reason, error }) => [count, reason, error]),
    [
      [2, "DeliveryError", "common"],
      [1, "DeliveryError", "rare"],
    ],
  );
  const all = await place.dlq().list(); // It has removed nothing.
  const times = all.map((letter) => header(letter, "RejectionTimestamp"));
  assertEquals([groups[0].first, groups[0].last], times.slice(1));
  assert(groups[1].first >= began);
});

testOn(TRANSPORTS, "a limit takes the oldest, and no more", async (place) => {
  const first = await place.listen(rejectAll);
  await place.send(..."abcdefg");
  await first.logs(/^rejected/, 7);
  await first.stop();
  const seen = [];
  const dlq = place.dlq({ onProgress: (letters) => seen.push(letters) });
  assertEquals(bodies(await dlq.list({ limit: 2 })), ["a", "b"]);
  assertEquals(seen, [1, 2]);
  const notA = ({ body }) => text(body) !== "a";
  assertEquals(await dlq.purge({ where: notA, limit: 2 }), 2);
  assertEquals(await dlq.replay({ limit: 2 }), 2);
  const shown = [];
  await dlq.watch((letter) => shown.push(letter), { limit: 1 });
  assertEquals(bodies(shown), ["e"]);
  assertEquals(bodies(await dlq.list({ limit: 99 })), ["e", "f", "g"]);
  const second = await place.listen();
  await second.sees(2);
  assertEquals(second.bodies(), ["a", "d"]);
});

testOn(
  TRANSPORTS,
  "a mended body reaches this subscription alone",
  async (place) => {
    const { topic, broker, transport } = place;
    const receiver = await place.listen((message) =>
      message.body === "mended" || rejectAll(message)
    );
    const bystander = transport === "kafka" &&
      await place.listen(() => {}, { group: `${topic}.other` });
    for (const body of ["torn", "same id, other body"]) {
      await broker.send(topic, {
        id: "m",
        body,
        key: "k",
        headers: { A: "1" },
      });
    }
    await receiver.logs(/^rejected/, 2);

    const absent = () => place.dlq().replay({ id: "x", body: "mended" });
    await assertRejects(absent, Error, "no dead letter");
    assertEquals(await place.dlq().replay({ id: "m", body: "mended" }), 1);
    await receiver.sees(3);
    const { id, body, attempt, envelope } = receiver.seen[2];
    assertEquals([id, body, attempt, header(envelope, "A")], [
      "m",
      "mended",
      1,
      "1",
    ]);
    assertEquals(bodies(await place.dlq().list()), ["same id, other body"]);
    if (!bystander) return;
    await until("the other group", () => bystander.seen.length >= 2);
    await sleep(300);
    assertEquals(bystander.bodies(), ["torn", "same id, other body"]);
  },
);
