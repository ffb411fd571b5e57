// SPDX-License-Identifier: MIT

// Records that are deleted: by our trim, by an operator, or by retention.

import { assertEquals, assertMatch } from "@std/assert";
import {
  greeting,
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { DeferMessageAction, DontAckAction } from "../../public.ts";
import { proxied } from "./proxy.ts";

const test = (name, body) => testOn(["kafka"], name, body);

const deferOnce = ({ attempt }) =>
  attempt === 1 && Promise.reject(new DeferMessageAction());

test("finished retries are trimmed, so lost offsets don't repeat them", async (place) => {
  const raw = await rawKafka(place);
  const wait = `${place.topic}.retry.200`;
  const first = await place.listen(deferOnce);
  await place.send("a", "b");
  await first.sees(4);
  await until(
    "a trim while it runs",
    async () => (await raw.size(wait)).low === 2,
  );
  await place.send("c");
  await place.fill(1);
  await place.dlq().replay();
  await first.sees(8);
  await first.stop();
  assertEquals(await raw.size(wait), { low: 4, high: 4 });

  await raw.admin.deleteGroups([place.topic]);
  const second = await place.listen();
  await second.sees(3);
  await sleep(1000);
  assertEquals(second.seen.map(({ body, attempt }) => body + attempt), [
    "a1",
    "b1",
    "c1",
  ]);
});

test("a waiting retry is never trimmed, nor skipped by fromBeginning: false", async (place) => {
  const { admin } = await rawKafka(place);
  await place.send("old");
  const more = { fromBeginning: false, delays: [3000] };
  const first = await place.listen(deferOnce, more);
  await place.send("deferred");
  await first.logs(/^deferred/);
  await first.stop();
  assertEquals(first.bodies(), ["deferred"]);

  await admin.deleteGroups([place.topic]);
  await (await place.listen(() => Promise.reject(new DontAckAction()), more))
    .stop();
  // Sent while it is stopped, to partitions on which it has read nothing.
  for (const n of range(6)) {
    await place.broker.send(place.topic, { body: `${n}` });
  }
  const third = await place.listen(() => {}, more);
  await third.sees(7);
  assertEquals(third.bodies().sort(), [...range(6).map(String), "deferred"]);
});

test("records that Kafka deleted unread are counted", async (place) => {
  const raw = await rawKafka(place);
  const { topic } = place;
  await raw.create(topic, {}, { numPartitions: 1 });
  const more = { group: `${topic}.g`, fromBeginning: false };
  const first = await place.listen(() => {}, more);
  await place.send(greeting(1));
  await first.sees(1);
  await first.stop();
  await place.send(...range(9).map((n) => greeting(n + 1)));
  await raw.admin.deleteTopicRecords({
    topic,
    partitions: [{ partition: 0, offset: "8" }],
  });

  const said = new RegExp(`^Kafka deleted 7 records of ${topic}, partition 0`);
  const second = await place.listen(() => {}, more);
  await Promise.all([second.logs(said), second.sees(2)]);
  assertEquals(second.bodies(), [9, 10].map(greeting));
});

test("a receiver says once that its DLQ will expire letters", async (place) => {
  const raw = await rawKafka(place);
  const expiring = (receiver) => receiver.lines.filter((l) => /expire/.test(l));
  assertEquals(expiring(await place.listen()), []);

  for (const name of ["retention.ms", "retention.bytes"]) {
    const group = `${place.topic}.${name}`;
    await raw.create(`${group}.dlq`, { "retention.ms": "-1", [name]: "90000" });
    const { proxy, via } = await proxied(place, {
      consumer: { sessionTimeout: 2000 },
    });
    const receiver = await place.listen(() => {}, { group, via });
    if (name === "retention.ms") {
      proxy.reset();
      await receiver.logs(/^waiting/, 2);
    }
    assertEquals(expiring(receiver).length, 1);
    assertMatch(
      expiring(receiver)[0],
      RegExp(`${group}.dlq .* ${name}=90000:`),
    );
  }
});
