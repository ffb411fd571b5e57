// SPDX-License-Identifier: MIT

// Retries and dead letters: where they are stored, and who reads them.

import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import kafkajs from "kafkajs";
import { text } from "../../../../compose/harness/fakes.ts";
import {
  fail,
  header,
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import {
  DeferMessageAction,
  deferMessageOnError,
  rejectMessageOnError,
} from "../../public.ts";

const test = (name, body) => testOn(["kafka"], name, body);

test("a backlog doesn't keep a due message waiting", async (place) => {
  await place.send("deferred", ...range(200));
  const receiver = await place.listen(({ body, attempt }) => {
    if (body === "deferred" && attempt === 1) throw new DeferMessageAction();
    return sleep(50);
  });
  await until(
    "its return",
    () => receiver.bodies().lastIndexOf("deferred") > 0,
  );
  assert(!receiver.bodies().includes("200"));
});

test("one group's retries and replays never reach another", async (place) => {
  const group = `${place.topic}.billing`;
  const other = await place.listen();
  const failing = await place.listen(deferMessageOnError(fail), { group });
  await place.send("a");
  await failing.logs(/^rejected/);
  assertEquals(await place.dlq({ group }).replay(), 1);
  await failing.logs(/^rejected/, 2);
  assertEquals([other.bodies(), failing.seen.length], [["a"], 4]);
  assertEquals(await place.letters(0), []);
  const [letter] = await place.letters(1, { group });
  assertEquals(header(letter, "OriginalTopic"), place.topic);
});

test("receivers with different delays read each other's retries", async (place) => {
  const once = ({ attempt }) =>
    attempt === 1 && Promise.reject(new DeferMessageAction());
  const old = await place.listen(once, { delays: [100] });
  const fresh = await place.listen(once, { delays: [150] });
  for (const n of range(30)) {
    await place.broker.send(place.topic, { body: `${n}`, key: `${n}` });
  }
  const retried = () =>
    [...old.seen, ...fresh.seen].filter((m) => m.attempt === 2);
  await until(
    "30 retries",
    () => new Set(retried().map((m) => m.body)).size === 30,
  );
});

test("a record near the size limit fits in every copy", async (place) => {
  const raw = await rawKafka(place);
  const { topic } = place;
  const configEntries = [{ name: "max.message.bytes", value: "1500000" }];
  await raw.admin.createTopics({
    waitForLeaders: false,
    topics: [{ topic, configEntries }],
  });
  const receiver = await place.listen(
    deferMessageOnError(() => Promise.reject(new Error("€".repeat(9999)))),
  );
  const tight = randomBytes(1_500_000 - 100);
  const packed = Buffer.alloc(8_000_000, "compressible ");
  await raw.producer.send({ topic, messages: [{ value: tight }] });
  const compression = kafkajs.CompressionTypes.GZIP;
  await raw.producer.send({
    topic,
    compression,
    messages: [{ value: packed }],
  });
  await receiver.logs(/^rejected/, 2);
  assertEquals(await place.dlq().replay(), 2);
  await receiver.logs(/^rejected/, 4);
  const letters = await place.letters(2);
  for (const sent of [tight, packed]) {
    assert(letters.some((l) => sent.equals(l.body)));
  }
  assertEquals(receiver.lines.filter((line) => /^not acked/.test(line)), []);
});

test("our topics keep everything, and a copy says where it was", async (place) => {
  const raw = await rawKafka(place);
  const { topic } = place;
  await place.listen(deferMessageOnError(fail));
  for (const suffix of ["", ".dlq", ".retry.0", ".retry.200"]) {
    assertEquals(await raw.setting(topic + suffix, "retention.ms"), "-1");
  }
  const messages = ["a", "b"].map((value) => ({ partition: 2, value }));
  await raw.producer.send({ topic, messages });
  const letter = (await place.letters(2)).find(({ body }) =>
    text(body) === "b"
  );
  assertEquals(letter.id, `${topic}-2-1`);
  const origin = ["OriginalPartition", "OriginalOffset"].map((h) =>
    header(letter, h)
  );
  assertEquals(origin, ["2", "1"]);
});

test("a partitioner that picks a missing partition loses nothing", async (place) => {
  const producer = { createPartitioner: () => () => 7 };
  const via = await place.connect({ producer });
  await place.send("a");
  const receiver = await place.listen(rejectMessageOnError(fail), { via });
  await receiver.logs(/^(not acked|rejected)/);
  assertMatch(
    receiver.lines[1],
    /^not acked .*a partition that the topic lacks/,
  );
  await receiver.stop();
  await assertRejects(
    () => via.send(place.topic, { body: "b" }),
    Error,
    "partition",
  );
  await place.listen(rejectMessageOnError(fail));
  assertEquals((await place.letters(1)).map(({ body }) => text(body)), ["a"]);
});
