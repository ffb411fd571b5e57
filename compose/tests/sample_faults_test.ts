// SPDX-License-Identifier: MIT

// The six real receivers: a DLQ that refuses, a queue that is deleted, a slow
// handler, and what the package has left for them.

import { Buffer } from "node:buffer";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { DeferMessageAction } from "../../lib/service/public.ts";
import { text } from "../harness/fakes.ts";
import {
  BROKERS,
  greeting,
  header,
  newPlace,
  SESSION_TIMEOUT,
  testOn,
  until,
} from "../harness/place.ts";
import { rawKafka, rawRabbit } from "../harness/raw.ts";
import { DELETE, REFUSE } from "../harness/sabotage.ts";
import { SAMPLES } from "../demo/story.ts";
import { edited, together } from "./edited.ts";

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

testOn(["kafka"], "a deleted DLQ loses nothing", async (place) => {
  const first = place.task("reject:receive");
  await first.prints(/^waiting/);
  await DELETE.kafka(place, `${place.topic}.dlq`);
  await place.send(greeting(5));
  await first.prints(/^not acked/);
  await first.stop();
  assertEquals(first.matching(/^rejected/), []);
  await place.task("reject:receive").prints(/^rejected/);
  assertEquals((await place.dlq().list()).length, 1);
});

testOn(
  ["rabbitmq"],
  "a deleted DLQ or wait queue is made again",
  async (place) => {
    place.delaysUsed.add(20);
    const flags = ["--delays", "20", "--failures", "9"];
    const receive = place.task("defer:receive", ...flags);
    await receive.prints(/^waiting/);
    for (const [i, queue] of ["retry.20", "dlq"].entries()) {
      await DELETE.rabbitmq(place, `${place.topic}.${queue}`);
      await place.send(greeting(3));
      await receive.prints(/^rejected/, i + 1);
      assertEquals(receive.matching(new RegExp(`${queue} is gone$`)).length, 1);
      assertEquals((await place.dlq().list()).length, 1);
    }
    assertEquals(receive.matching(/^not acked/).length, 2);
    assertEquals(await receive.stop(), 0);
  },
);

testOn(
  ["rabbitmq"],
  "a sender says so if its queue is deleted",
  async (place) => {
    const send = place.task("reject:send", "--interval", "50");
    await send.prints(/^sent/);
    await DELETE.rabbitmq(place, place.topic);
    assertEquals(await send.exited, 1);
    // RabbitMQ may nack a publish that meets the deletion, and not return it.
    const either = RegExp(`^(${place.topic} is gone$|message nacked)`);
    assertMatch(send.lines.at(-1).text, either);
  },
);

testOn(BROKERS, "a deleted source ends a sample, aloud", async (place) => {
  const receive = place.task("defer:receive");
  await receive.prints(/^waiting/);
  await DELETE[place.transport](place, place.topic);
  await receive.prints(/does not host|stopped delivering/);
  assertEquals(await receive.exited, 1);
  assertMatch(receive.lines.at(-1).text, /does not host|stopped delivering/);
});

const HANDLER = "({ body, attempt }) => {";

/** A Kafka receiver whose handler runs `slow` for #1, with #2 behind it. */
async function withSlowHandler(place, sample, slow) {
  const cwd = await edited(
    place,
    sample,
    ["groupId });", `groupId, sessionTimeout: ${SESSION_TIMEOUT} });`],
    [HANDLER, `async ${HANDLER} if (body.number === 1) ${slow};`],
  );
  await place.send(greeting(1), greeting(2));
  return place.script(`${sample}:receive`, [], { cwd });
}

Deno.test("kafka: a handler may outlast the session timeout, unless it blocks", async () => {
  const ms = SESSION_TIMEOUT + 2000;
  async function waits(sample) {
    await using place = await newPlace("kafka");
    const slow = `await new Promise((wake) => setTimeout(wake, ${ms}))`;
    const receive = await withSlowHandler(place, sample, slow);
    await receive.prints(/^handled Hello #2/);
    assertEquals(receive.matching(/^received/).length, 2, receive.output);
    assertEquals(await receive.stop(), 0);
  }
  async function blocks() {
    await using place = await newPlace("kafka");
    const lock = "new Int32Array(new SharedArrayBuffer(4))";
    const slow = `log.info("blocking"), Atomics.wait(${lock}, 0, 0, ${ms})`;
    const receive = await withSlowHandler(place, "reject", slow);
    await receive.prints(/^blocking/, 3);
    await receive.stop("SIGKILL");
    assertEquals(receive.matching(/Hello #2/), []);
  }
  await together([...SAMPLES.map(waits), blocks()]);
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
  const headers = {
    HandledCount: 2,
    ReplayCount: 3,
    OriginalTopic: "elsewhere",
    OriginalExchange: "theirs",
    OriginalRoutingKey: "theirs",
  };
  await place.broker.send(place.topic, { body: greeting(5), headers });
  const receive = place.task("reject:receive");
  await receive.prints(/^rejected/);
  assertEquals(receive.lines[1].text, "received Hello #5 (attempt 1)");
  const [letter] = await place.dlq().list();
  assertEquals(header(letter, "OriginalTopic"), place.topic);
  assertEquals(letter.headers.ReplayCount, undefined);
  if (place.transport === "rabbitmq") {
    assertEquals([letter.exchange, letter.routingKey], ["", place.topic]);
  }

  // Its own count of replays is kept.
  await place.dlq().replay();
  await receive.prints(/^rejected/, 2);
  assertEquals(header((await place.dlq().list())[0], "ReplayCount"), "1");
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
