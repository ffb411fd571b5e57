// SPDX-License-Identifier: MIT

// Each sample's "Break it", with its page's own diff and commands.

import { assertEquals } from "@std/assert";
import { BROKERS, newPlace, sleep } from "../harness/place.ts";
import { Script } from "../demo/script.ts";
import { SAMPLES } from "../demo/story.ts";
import { ROOT } from "../paths.ts";
import { read } from "../tools/docs/blocks.ts";
import { diffIn, edited } from "./edited.ts";

const handles = (script, n) =>
  script.matching(new RegExp(`^handled Hello #${n}$`)).length > 0;

/** Each starts its page's commands, and resolves with whether all is well. */
const STORIES = {
  async reject([receive, jam, send, list]) {
    const receiver = receive();
    await receiver.prints(/^waiting/);
    const jammed = jam();
    await jammed.prints(/refuses messages/);
    const sender = send();
    await receiver.prints(/^(not acked|handled Hello #11)/);
    assertEquals(await jammed.stop(), 0);
    await receiver.prints(/^handled Hello #11/);
    const letters = list();
    assertEquals([await sender.exited, await letters.exited], [0, 0]);
    return letters.output.includes("Hello #10");
  },

  async defer([receive, send]) {
    const first = receive();
    await first.prints(/^waiting/);
    send();
    await first.prints(/^handled Hello #4/);
    assertEquals(await first.stop(), 0);
    const second = receive();
    await second.prints(/^waiting/);
    await sleep(first.matching(/^deferred/)[0].at + 20_000 - Date.now());
    await second.prints(/^handled Hello #3/, 1, 5000).catch(() => {});
    return handles(second, 3);
  },

  async "dont-ack"([receive, send]) {
    const receiver = receive();
    await receiver.prints(/^waiting/);
    send();
    await receiver.prints(/^handled Hello #([6-9]|1\d)/);
    return handles(receiver, 5);
  },
};

async function endsWell(broker, sample, broken) {
  const page = read(`${broker}/${sample}/README.md`);
  await using place = await newPlace(broker);
  place.delaysUsed.add(20_000);
  const diff = diffIn(page, "Break it");
  const cwd = broken ? await edited(place, sample, ...diff) : ROOT;
  const commands = page.split("## Break it")[1].match(/(?<=^deno task ).*/gm);
  const starters = commands.map((command) => () => {
    const [task, ...args] = command.replace(`broken.${sample}`, place.topic)
      .split(" ");
    return place.stack.use(Script.task(task, args, { cwd }));
  });
  return await STORIES[sample](starters);
}

for (const sample of SAMPLES) {
  Deno.test(`${sample} loses a greeting with its page's diff, and not without`, async () => {
    const runs = BROKERS.flatMap((broker) =>
      [true, false].map((broken) => endsWell(broker, sample, broken))
    );
    await Promise.allSettled(runs);
    assertEquals(await Promise.all(runs), [false, true, false, true]);
  });
}
