// SPDX-License-Identifier: MIT

// What the embedded queue knows of its receivers, its backlog and its DLQs.

import { DatabaseSync } from "node:sqlite";
import { assertEquals, assertRejects } from "@std/assert";
import { DeferMessageAction, DontAckAction } from "../../public.ts";
import { sleep, testOn, until } from "../../../../compose/harness/place.ts";

const test = (name, body) => testOn(["embedded"], name, body);

test("the backlog has what is held, and not what waits", async (place) => {
  const { counts } = place.dlq();
  await place.send("defer", "stuck", "behind");
  await place.fill(4);
  const receiver = await place.listen(({ body }) => {
    throw body === "defer" ? new DeferMessageAction() : new DontAckAction();
  }, { delays: [60_000] });
  await receiver.logs(/^not acked/);
  await receiver.stop();
  assertEquals(await counts(), {
    source: { backlog: 2, receivers: 0 },
    waiting: [{ delay: 60_000, count: 1 }],
    letters: 4,
  });
});

test("idle receivers count, and a killed one doesn't", async (place) => {
  const { counts } = place.dlq();
  const are = (n) =>
    until(`${n}`, async () => (await counts()).source.receivers === n);
  const worker = place.worker({});
  await worker.prints(/^waiting/);
  await place.listen();
  await sleep(place.options.lease + 100);
  await are(2);
  await worker.stop("SIGKILL");
  await are(1);
});

test("a receiver that has lost its lease starts no more handlers", async (place) => {
  await place.send("a", "b");
  const db = place.stack.use(new DatabaseSync(place.options.path));
  const gate = Promise.withResolvers();
  const stalled = await place.listen(() => gate.promise);
  await stalled.sees(1);
  const standby = await place.listen(() => Promise.reject(new DontAckAction()));
  db.exec("DELETE FROM receivers WHERE id = 1"); // As a standby does.
  gate.resolve();
  await stalled.logs(/^reconnecting.*lease ran out/);
  await until("b", () => standby.bodies().includes("b"));
  assertEquals(stalled.bodies(), ["a"]);
  await standby.stop();
  await stalled.sees(2);
});

test("a DLQ that is missing doesn't pass for an empty one", async (place) => {
  const { topic } = place;
  await place.send("a");
  for (const verb of ["status", "list", "replay", "purge"]) {
    await assertRejects(place.dlq()[verb], Error, `has no ${topic}.dlq`);
  }
  await place.fill(1);
  const slip = place.dlq({ topic: `${topic}.dlq` });
  for (const call of [slip.status, slip.purge, () => slip.watch(() => {})]) {
    await assertRejects(call, Error, `did you mean ${topic}?`);
  }
  assertEquals([await place.dlq().purge(), await place.dlq().list()], [1, []]);
});
