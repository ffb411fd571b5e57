// SPDX-License-Identifier: MIT

// The six real receivers: a DLQ that refuses, a queue that is deleted, a slow
// handler, and what the package has left for them.

import { Buffer } from "node:buffer";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { DeferMessageAction } from "../../lib/service/pump.ts";
import { text } from "../harness/fakes.ts";
import {
  BROKERS,
  greeting,
  newPlace,
  testOn,
  until,
} from "../harness/place.ts";
import { rawKafka, rawRabbit } from "../harness/raw.ts";
import { DELETE, REFUSE } from "../harness/sabotage.ts";
import { SAMPLES } from "../demo/story.ts";
import { edited } from "./edited.ts";

for (const sample of SAMPLES) {
  testOn(
    BROKERS,
    `${sample}: a refusing DLQ loses nothing`,
    async (place) => {
      const dlq = `${place.topic}.dlq`;
      const receive = place.task(`${sample}:receive`);
      await receive.prints(/^waiting/);
      const cure = await REFUSE[place.transport](place, dlq);
      await place.send("refused", greeting(1));
      await receive.prints(/^not acked .*its copy was not stored/, 2);
      assertEquals(receive.matching(/^(handled|rejected)/), []);
      await cure();
      await receive.prints(/^handled Hello #1/);
      assertEquals((await place.dlq().list()).map(({ body }) => text(body)), [
        "refused",
      ]);
    },
  );
}

testOn(BROKERS, "a deleted DLQ loses nothing", async (place) => {
  const first = place.task("reject:receive");
  await first.prints(/^waiting/);
  await DELETE[place.transport](place, `${place.topic}.dlq`);
  await place.send(greeting(5));
  await first.prints(
    place.transport === "kafka" ? /^not acked/ : /dlq is gone$/,
  );
  await first.stop();
  assertEquals(first.matching(/^rejected/), []);
  await place.task("reject:receive").prints(/^rejected/);
  assertEquals((await place.dlq().list()).length, 1);
});

testOn(BROKERS, "a deleted source ends a sample, aloud", async (place) => {
  const receive = place.task("defer:receive");
  await receive.prints(/^waiting/);
  await DELETE[place.transport](place, place.topic);
  await receive.prints(/does not host|stopped our consumer/);
  assertEquals(await receive.exited, 1);
  assertMatch(receive.lines.at(-1).text, /does not host|stopped our consumer/);
});

Deno.test("kafka: a sample's handler may outlast the session timeout", async () => {
  const results = await Promise.allSettled(SAMPLES.map(async (sample) => {
    await using place = await newPlace("kafka");
    const start = "({ body, attempt }) => {";
    const slow = "await new Promise((wake) => setTimeout(wake, 13_000));";
    const cwd = await edited(place, sample, [
      start,
      `async ${start} if (body.number === 1) ${slow}`,
    ]);
    const receive = place.script(`${sample}:receive`, [], { cwd });
    await place.send(greeting(1), greeting(2));
    await receive.prints(/^handled Hello #2/);
    assertEquals(receive.matching(/^received/).length, 2, receive.output);
    assertEquals(await receive.stop(), 0);
  }));
  for (const { reason } of results) if (reason) throw reason;
});

testOn(
  BROKERS,
  "a sample and the package pick up each other's retries",
  async (place) => {
    place.delaysUsed.add(3200).add(1500);
    const first = await place.listen(() =>
      Promise.reject(new DeferMessageAction("", { delay: 3000 }))
    );
    await place.send(greeting(3));
    await first.logs(/^deferred/);
    await first.stop();

    const sample = place.task("defer:receive", "--delays", "1500,1500");
    const [second] = await sample.prints(/^received Hello #3 \(attempt 2\)/);
    await sample.prints(/^deferred/);
    await sample.stop();
    const last = await place.listen();
    await last.sees(1);
    assertEquals(last.seen[0].attempt, 3);
    assert(
      second.at - first.seen[0].at >= 3000 &&
        last.seen[0].at - second.at >= 1500,
    );
  },
);

testOn(BROKERS, "a sample ignores forwarded headers", async (place) => {
  const headers = { HandledCount: 2, OriginalTopic: "elsewhere" };
  await place.broker.send(place.topic, { body: greeting(1), headers });
  const [{ text }] = await place.task("defer:receive").prints(/^received/);
  assertEquals(text, "received Hello #1 (attempt 1)");
});

testOn(
  ["kafka"],
  "a restart with other delays strands nothing",
  async (place) => {
    const old = place.task("defer:receive", "--delays", "100,100");
    await old.prints(/^waiting/);
    const fresh = place.task("defer:receive", "--delays", "150,150");
    await fresh.prints(/^waiting/);
    for (let n = 3; n <= 36; n += 3) {
      await place.broker.send(place.topic, { body: greeting(n) });
    }
    await fresh.prints(/^deferred/);
    assertEquals(await old.stop(), 0);
    const handled = () =>
      [old, fresh].flatMap((r) => r.matching(/^handled/)).map((l) => l.text);
    await until("all twelve", () => new Set(handled()).size === 12);
  },
);

testOn(
  BROKERS,
  "a sample picks up what earlier releases stored",
  async (place) => {
    const { topic, transport } = place;
    const receive = place.task("defer:receive", "--failures", "0");
    await receive.prints(/^waiting/);
    // A retry is the same in formats 1 and 2. A spare is of format 2.
    const retry = { OriginalTopic: topic, HandledCount: "2" };
    const spare = {
      ...retry,
      HandledCount: 1,
      "x-pump-deliveries": 3,
      "x-pump-spare": "s",
    };
    if (transport === "kafka") {
      const messages = [{
        value: greeting(3),
        headers: { MessageId: "m", ...retry },
      }];
      await (await rawKafka(place)).producer.send({
        topic: `${topic}.retry.1000`,
        messages,
      });
    } else {
      const channel = await rawRabbit(place);
      channel.sendToQueue(`${topic}.retry.1000`, Buffer.from(greeting(3)), {
        headers: retry,
      });
      channel.sendToQueue(topic, Buffer.from(greeting(4)), { headers: spare });
      await receive.prints(/^received Hello #4 \(attempt 2\)/);
    }
    await receive.prints(/^received Hello #3 \(attempt 3\)/);
  },
);
