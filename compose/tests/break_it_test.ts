// SPDX-License-Identifier: MIT

// Each sample's "Break it", with its page's own diff and commands.

import { assertEquals } from "@std/assert";
import { BROKERS, newPlace, sleep } from "../harness/place.ts";
import { SAMPLES } from "../demo/story.ts";
import { ROOT } from "../paths.ts";
import { read } from "../tools/docs/blocks.ts";
import { commandsIn, diffsIn, edited, together } from "./edited.ts";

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
  const [diff] = diffsIn(page, "Break it");
  const cwd = broken ? await edited(place, sample, ...diff) : ROOT;
  return await STORIES[sample](commandsIn(page, "Break it", place, cwd));
}

// They mostly wait, so they run side by side.
Deno.test("each sample loses a greeting with its page's diff, and not without", async () => {
  await together(BROKERS.flatMap((broker) =>
    SAMPLES.map(async (sample) => {
      const runs = [true, false].map((broken) =>
        endsWell(broker, sample, broken)
      );
      assertEquals(await together(runs), [false, true], `${broker}:${sample}`);
    })
  ));
});
