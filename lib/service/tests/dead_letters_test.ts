// SPDX-License-Identifier: MIT

// Every transport: looking at dead letters, replaying them and purging them.

import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { bytes, memoryLog, text } from "../../../compose/harness/fakes.ts";
import { deferMessageOnError, rejectMessageOnError } from "../public.ts";
import { Script } from "../../../compose/demo/script.ts";
import {
  BROKERS,
  fail,
  header,
  range,
  sleep,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";

const ids = (letters) => letters.map(({ id }) => id).sort();

testOn(TRANSPORTS, "looking 30 times removes nothing", async (place) => {
  const all = await place.fill(3);
  for (const _ of range(30)) {
    assertEquals(ids(await place.letters(3, { quiet: 0 })), all);
  }
  assertEquals(await place.dlq().purge(), 3);
});

testOn(
  TRANSPORTS,
  "a DLQ of 10,000 is shown whole, and stays",
  async (place) => {
    const all = await place.fill(10_000);
    assertEquals(ids(await place.letters(10_000)), all);
    assertEquals(ids(await place.letters(10_000)), all);
  },
);

testOn(
  TRANSPORTS,
  "a replay brings fresh delays, and counts up to 5",
  async (place) => {
    const receiver = await place.listen(deferMessageOnError(fail), {
      delays: [10],
    });
    await place.broker.send(place.topic, { id: "m", body: "a" });
    await receiver.logs(/^rejected/);
    for (const n of range(5)) {
      assertEquals(await place.dlq().replay(), 1);
      await receiver.logs(/^rejected/, n + 1);
    }
    assertEquals(
      `${receiver.seen.map((m) => m.attempt)}`,
      "1,2,".repeat(6).slice(0, -1),
    );
    assert(!("RejectionReason" in receiver.seen[2].envelope.headers));
    const counts = async () =>
      (await place.letters(1)).map((letter) => header(letter, "ReplayCount"));
    assertEquals(await counts(), ["5"]);

    const log = memoryLog();
    assertEquals(await place.dlq({ log }).replay(), 0);
    assertMatch(log.lines.join("\n"), /^left m in place after 5.*\nreplayed 0/);
    assertEquals(await place.dlq().replay({ id: "m" }), 1);
    await receiver.logs(/^rejected/, 7);
    assertEquals(await counts(), ["6"]);
  },
);

testOn(
  TRANSPORTS,
  "letters that fail again are replayed once a run",
  async (place) => {
    const all = await place.fill(200);
    const receiver = await place.listen(rejectMessageOnError(fail));
    assertEquals(await place.dlq().replay(), 200);
    await receiver.logs(/^rejected/, 200);
    const letters = await place.letters(200);
    assertEquals(ids(letters), all);
    assert(letters.every((letter) => header(letter, "ReplayCount") === "1"));
  },
);

testOn(
  TRANSPORTS,
  "an id picks one letter, and the rest stay",
  async (place) => {
    await place.fill(4, { Theirs: "kept" });
    const dlq = place.dlq();
    await assertRejects(() => dlq.replay({ id: "9" }), Error, "has the id 9");
    await assertRejects(() => dlq.purge({ id: "" }), Error, "no dead letter");
    assertEquals(
      [await dlq.replay({ id: "2" }), await dlq.purge({ id: "3" })],
      [1, 1],
    );
    const letters = await place.letters(2);
    assertEquals(ids(letters), ["1", "4"]);
    assertEquals(letters.map((l) => header(l, "Theirs")), ["kept", "kept"]);

    assertEquals([await dlq.purge(), await dlq.purge(), await dlq.replay()], [
      2,
      0,
      0,
    ]);
    assertEquals(await place.letters(0), []);
    const receiver = await place.listen();
    await receiver.sees(1);
    await sleep(300);
    assertEquals(receiver.bodies(), ["2"]);
  },
);

for (const signal of ["SIGKILL", "SIGINT"]) {
  testOn(
    TRANSPORTS,
    `${signal} during a replay loses nothing`,
    async (place) => {
      // The letter in the middle is reported, and that is the cue for the
      // signal.
      for (const n of range(601)) {
        const headers = n === 301 ? { ReplayCount: 5 } : {};
        const letter = {
          id: `${n}`,
          body: bytes(`${n}`),
          key: bytes("k"),
          headers,
        };
        await place.broker.sendCopy(`${place.topic}.dlq`, letter, place.topic);
      }
      const job = JSON.stringify([place.transport, place.options, place.topic]);
      await place.stack.use(
        new Script([
          "eval",
          `
      import { connectTo } from "./compose/harness/connect.ts";
      import { run } from "./lib/service/command/run.ts";
      const [transport, options, topic] = ${job};
      const log = { ...console, warn: () => Deno.kill(Deno.pid, "${signal}") };
      await run(async (signal) => {
        const broker = await connectTo(transport, options);
        await broker.deadLetters({ topic, log, signal }).replay();
      });`,
        ]),
      ).exited;

      const receiver = await place.listen();
      await receiver.sees(100);
      assert(await place.dlq().replay() > 0, "it wasn't interrupted");
      await until(
        "every letter",
        () => new Set(receiver.bodies()).size === 600,
      );
      await sleep(500);
      const inHand = place.transport === "rabbitmq" ? 200 : 20;
      const repeats = receiver.seen.length - 600;
      assert(
        repeats <= (signal === "SIGINT" ? 0 : inHand),
        `${repeats} repeats`,
      );
      assertEquals(ids(await place.letters(1)), ["301"]);
    },
  );
}

testOn(
  ["rabbitmq"],
  "replay and purge name who may hold the letters",
  async (place) => {
    await place.fill(2);
    const viewer = place.task("reject:dlq");
    await viewer.prints(/^dead letter/, 2);
    for (const flag of ["--replay", "--purge"]) {
      const script = place.task("reject:dlq", flag);
      assertEquals(await script.exited, 1);
      assertMatch(
        script.lines.map(({ text }) => text).join("\n"),
        /^another reader holds the letters in .*pump-dlq watch.*a sample's dlq.*node that is down$/,
      );
    }
    await viewer.stop();
    const purge = place.task("reject:dlq", "--purge");
    assertEquals(await purge.exited, 0);
    assertEquals(purge.lines[0].text, `purged 2 from ${place.topic}.dlq`);
  },
);

testOn(BROKERS, "dlq --replay --id sends back that letter", async (place) => {
  await place.fill(3);
  const replay = place.task("defer:dlq", "--replay", "--id", "2");
  await replay.prints(/^replayed 1 from/);
  assertEquals(await replay.exited, 0);
  const left = await place.letters(2);
  assertEquals(left.map(({ body }) => text(body)).sort(), ["1", "3"]);
});
