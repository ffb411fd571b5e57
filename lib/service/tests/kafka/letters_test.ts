// SPDX-License-Identifier: MIT

// What the calls on dead letters must work out on Kafka.

import { assertEquals } from "@std/assert";
import { DeferMessageAction, DontAckAction } from "../../pump.ts";
import { range, testOn } from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";

const test = (name, body) => testOn(["kafka"], name, body);

test("status counts what the group has not settled", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(`${topic}.retry.200`, {}, { numPartitions: 1 });
  const receiver = await place.listen(({ body, attempt }) => {
    if (attempt === 1) throw new DeferMessageAction();
    if (body === "3" || body === "7") throw new DontAckAction();
  }, { concurrency: 5, pause: 60_000 });
  for (const n of range(10)) {
    await place.broker.send(topic, { body: `${n}` });
    await receiver.logs(/^deferred/, n);
  }
  await receiver.sees(20);
  await receiver.stop();
  await place.fill(4);
  await place.dlq().replay({ limit: 3 });
  const counts = async () =>
    (await place.dlq().status()).waiting.map((w) => [w.delay, w.count]);
  assertEquals(await counts(), [[0, 3], [200, 2]]);

  await raw.admin.deleteTopicRecords({
    topic: `${topic}.retry.200`,
    partitions: [{ partition: 0, offset: "5" }],
  });
  assertEquals(await counts(), [[0, 3], [200, 1]]);
  await raw.admin.deleteGroups([topic]);
  assertEquals(await counts(), [[0, 3], [200, 5]]);
});
