// SPDX-License-Identifier: MIT

// The eighteen scripts, run through their tasks on real brokers.

import { assert, assertEquals, assertMatch } from "@std/assert";
import { rejectMessageOnError } from "../../lib/service/public.ts";
import { SAMPLES } from "../demo/story.ts";
import {
  BROKERS,
  fail,
  greeting,
  range,
  sleep,
  testOn,
} from "../harness/place.ts";

const texts = (lines) => lines.map(({ text }) => text);
const story = (script) =>
  texts(script.lines).map((line) => line.replace(/-[\da-f]{12}/, ""));

async function send(place, sample, ...args) {
  const sender = place.task(`${sample}:send`, "--interval", "0", ...args);
  assertEquals(await sender.exited, 0, texts(sender.lines).join("\n"));
}

testOn(
  BROKERS,
  "reject: fail, inspect, fix, replay, handled",
  async (place) => {
    await send(place, "reject", "--count", "10"); // Before any receiver exists.
    const receive = place.task("reject:receive");
    await receive.prints(/^rejected/, 2);
    const dlq = place.task("reject:dlq");
    const reasons = texts(await dlq.prints(/^ {2}/, 2));
    const letters = texts(dlq.matching(/^dead letter/));
    assertEquals([await receive.stop(), await dlq.stop()], [0, 0]);

    assertEquals(story(receive), [
      `waiting for messages on ${place.topic}`,
      ...range(10).flatMap((n) => [
        `received Hello #${n} (attempt 1)`,
        n % 5
          ? `handled Hello #${n}`
          : `rejected hello-${n}: DeliveryError: multiples of 5 hit a bug`,
      ]),
    ]);
    assertEquals(dlq.lines.length, 5);
    assertEquals(
      reasons,
      Array(2).fill("  DeliveryError: multiples of 5 hit a bug"),
    );
    letters.forEach((letter, i) => {
      const [id] = receive.matching(/^rejected/)[i].text.match(/hello-[\w-]+/);
      assertEquals(
        letter,
        `dead letter ${id} ${greeting(5 + 5 * i)} from ${place.topic}`,
      );
    });

    const replay = place.task("reject:dlq", "--replay");
    assertEquals(await replay.exited, 0);
    assertEquals(story(replay), [`replayed 2 from ${place.topic}.dlq`]);
    const fixed = place.task("reject:receive", "--fixed");
    assertEquals(texts(await fixed.prints(/^handled/, 2)), [
      "handled Hello #5",
      "handled Hello #10",
    ]);
    assertEquals(await place.letters(0), []);
  },
);

testOn(
  BROKERS,
  "defer: returns after each delay, then succeeds",
  async (place) => {
    const receive = place.task("defer:receive");
    await receive.prints(/^waiting/);
    await send(place, "defer", "--count", "4");
    assertEquals(
      texts(await receive.prints(/^handled/, 4)),
      [1, 2, 4, 3].map((n) => `handled Hello #${n}`),
    );
    const tries = receive.matching(/^received Hello #3/);
    assertEquals(texts(tries).map((line) => line.at(-2)), ["1", "2", "3"]);
    assert(
      tries[1].at - tries[0].at >= 1000 && tries[2].at - tries[1].at >= 2000,
    );
    assertMatch(
      story(receive).join(),
      /deferred hello-3 for 1000 ms.*deferred hello-3 for 2000 ms/,
    );
    assertEquals(await place.letters(0), []);
  },
);

testOn(BROKERS, "defer: --failures 9 uses up the delays", async (place) => {
  place.delaysUsed.add(100).add(300);
  const flags = ["--failures", "9", "--delays", "100,300,100"];
  const receive = place.task("defer:receive", ...flags);
  const dlq = place.task("defer:dlq");
  await send(place, "defer", "--count", "3");
  await dlq.prints(/^ {2}RetriesExhausted: the service is busy$/);
  assert(dlq.output.includes(greeting(3)));
  assertEquals((await receive.prints(/^received Hello #3/, 4)).length, 4);
});

testOn(
  BROKERS,
  "dont-ack: is redelivered, and none is skipped",
  async (place) => {
    const receive = place.task("dont-ack:receive");
    const dlq = place.task("dont-ack:dlq");
    await send(place, "dont-ack", "--count", "7");
    await receive.prints(/^handled/, 7);
    assertEquals(
      texts(receive.matching(/^received/)).map((t) =>
        t.match(/\d+/g).join(".")
      ),
      ["1.1", "2.1", "3.1", "4.1", "5.1", "5.2", "5.3", "6.1", "7.1"],
    );
    assertEquals(receive.matching(/^not acked/).length, 2);
    await dlq.prints(/^waiting/);
    await sleep(300);
    assertMatch(
      texts(dlq.lines).join("\n"),
      /^.*only unreadable.*\nwaiting.*$/,
    );
  },
);

testOn(
  BROKERS,
  "dont-ack: after a restart, #5 is still first",
  async (place) => {
    await send(place, "dont-ack", "--count", "6");
    const first = place.task("dont-ack:receive", "--failures", "99");
    await first.prints(/^not acked/);
    assertEquals(await first.stop(), 0);
    const tries = first.matching(/^not acked/).length;
    const attempt = place.transport === "kafka" ? 1 : tries + 1;
    const [next] = await place.task("dont-ack:receive").prints(/^received/);
    assertEquals(next.text, `received Hello #5 (attempt ${attempt})`);
  },
);

for (const sample of SAMPLES) {
  testOn(BROKERS, `${sample}: 'not json' reaches the DLQ`, async (place) => {
    const receive = place.task(`${sample}:receive`);
    const dlq = place.task(`${sample}:dlq`);
    await send(place, sample, "--body", "not json");
    await send(place, sample, "--count", "1");
    await dlq.prints(/^dead letter .* not json from /);
    await dlq.prints(/^ {2}Unacceptable: .*JSON/);
    await receive.prints(/^handled Hello #1/);
    assertEquals(receive.matching(/^received|not json/).length, 1);
  });
}

testOn(BROKERS, "send stores all 1,000 before it exits", async (place) => {
  await send(place, "reject", "--count", "1000");
  const receiver = await place.listen();
  await receiver.sees(1000);
  assertEquals(receiver.bodies(), range(1000).map(greeting));
});

testOn(
  BROKERS,
  "send goes on until Ctrl-C, and stores what it logged",
  async (place) => {
    const sender = place.task("reject:send", "--interval", "0");
    await sender.prints(/^sent/, 20);
    assertEquals(await sender.stop(), 0);
    const receiver = await place.listen();
    await receiver.sees(sender.lines.length);
    assertEquals(receiver.bodies(), range(sender.lines.length).map(greeting));
  },
);

testOn(
  BROKERS,
  "dlq serves a service's DLQ: --json, --reason, --group",
  async (place) => {
    const name = place.transport === "kafka"
      ? { group: `${place.topic}.billing` }
      : {};
    const group = name.group ? ["--group", name.group] : [];
    const receiver = await place.listen(rejectMessageOnError(fail), {
      ...name,
      parse: (body) => JSON.parse(new TextDecoder().decode(body)),
    });
    await place.send("1", "two\nlines %s", "3");
    await receiver.logs(/^rejected/, 3);
    async function json(...flags) {
      const args = [
        "task",
        `${place.transport}:reject:dlq`,
        "--topic",
        place.topic,
        ...group,
        "--json",
        ...flags,
      ];
      const { code, stdout } = await new Deno.Command(Deno.execPath(), { args })
        .output();
      assertEquals(code, 0);
      const lines = new TextDecoder().decode(stdout).split("\n").slice(0, -1);
      return lines.map((line) => JSON.parse(line));
    }
    const bodies = async (...flags) =>
      (await json(...flags)).map(({ body }) => body);
    assertEquals(await bodies(), ["1", "two\nlines %s", "3"]);
    const [{ id, headers }] = await json("--reason", "Unacceptable");
    assertMatch(headers.RejectionError, /^SyntaxError: [^]*\n +at /);
    assertEquals(await bodies("--id", id), ["two\nlines %s"]);

    const watch = place.task(
      "reject:dlq",
      ...group,
      "--reason",
      "Unacceptable",
    );
    await watch.prints(/^dead letter/);
    await sleep(300);
    assertEquals([await watch.stop(), watch.lines.length], [0, 3]);
    await place.task(
      "reject:dlq",
      ...group,
      "--purge",
      "--reason",
      "deliveryerror",
    ).prints(/^purged 2/);
    assertEquals(await bodies(), ["two\nlines %s"]);
  },
);

testOn(BROKERS, "dlq --purge says so if its name is a slip", async (place) => {
  const purge = place.task("reject:dlq", "--purge");
  assertEquals([await purge.exited, purge.lines.length], [1, 1]);
  assert(purge.output.includes(`has no ${place.topic}.dlq`), purge.output);
});

testOn(["kafka"], "dlq says so while it waits for its topic", async (place) => {
  const watch = place.task("reject:dlq");
  await watch.prints(/doesn't exist yet: check the name/);
  await place.fill(1);
  await watch.prints(/^dead letter 1/);
});
