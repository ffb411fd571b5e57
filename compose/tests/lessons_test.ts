// SPDX-License-Identifier: MIT

// What each sample's README tells its reader to do: copy it, and break it.

import { cpSync, existsSync } from "node:fs";
import { join } from "node:path";
import { assert, assertEquals } from "@std/assert";
import { text } from "../../lib/service/tests/fakes.ts";
import {
  BROKERS,
  greeting,
  newPlace,
  range,
  sleep,
  testOn,
} from "../../lib/service/tests/harness.ts";
import { REFUSE } from "../../lib/service/tests/sabotage.ts";
import { SAMPLES } from "../demo/story.ts";
import { ROOT } from "../paths.ts";
import { read } from "../tools/docs/blocks.ts";
import { edited } from "./edited.ts";

const sendSix = (place) => place.send(...range(6).map(greeting));
const handles = (script, n) =>
  script.matching(new RegExp(`^handled Hello #${n}$`)).length > 0;

/**
 * Each does what its README says, and resolves with whether the greeting lives.
 */
const STORIES = {
  async reject(place, start) {
    const receive = start();
    await receive.prints(/^waiting/);
    const cure = await REFUSE[place.transport](place, `${place.topic}.dlq`);
    await sendSix(place);
    await receive.prints(/^(not acked|handled Hello #6)/);
    // If it has moved on, its copy must not linger until the DLQ is cured.
    if (handles(receive, 6)) await receive.stop();
    await cure();
    await receive.prints(/^handled Hello #6/);
    return (await place.dlq().list()).some(({ body }) =>
      text(body) === greeting(5)
    );
  },

  async defer(place, start) {
    const first = start("--failures", "1", "--delays", "4000");
    await place.send(...range(4).map(greeting));
    await first.prints(/^handled Hello #4/);
    await sleep(500); // Time to commit.
    await first.stop("SIGKILL");
    const second = start("--failures", "0", "--delays", "4000");
    await second.prints(/^waiting/);
    await sleep(6000);
    await place.send(greeting(7));
    await second.prints(/^handled Hello #7/);
    return handles(second, 3);
  },

  async "dont-ack"(place, start) {
    const receive = start(
      "--failures",
      place.transport === "kafka" ? "2" : "22",
    );
    await receive.prints(/^waiting/);
    await sendSix(place);
    await receive.prints(/^received Hello #5/);
    await place.send(greeting(7));
    await receive.prints(/^handled Hello #7/);
    return handles(receive, 5);
  },
};

for (const broker of BROKERS) {
  for (const sample of SAMPLES) {
    const page = read(`${broker}/${sample}/README.md`);

    Deno.test(`${broker}: ${sample} loses a greeting with the README's diff, and not without`, async () => {
      const [, diff] = page.match(/## Break it[^]*```diff\n([^]*?)```/);
      const side = (sign) =>
        diff.split("\n").filter((l) => l[0] === sign).map((l) =>
          l.slice(1).trim()
        ).join("\n");
      const lives = await Promise.all([true, false].map(async (broken) => {
        await using place = await newPlace(broker);
        const cwd = broken
          ? await edited(place, sample, side("-"), side("+"))
          : ROOT;
        const start = (...flags) =>
          place.script(`${sample}:receive`, flags, { cwd });
        return await STORIES[sample](place, start);
      }));
      assertEquals(lives, [false, true]);
    });

    testOn(
      [broker],
      `${sample} runs from just the files that its README lists`,
      async (place) => {
        const [, list] = page.match(/<!-- files: .* -->\n+```text\n([^]*?)```/);
        const cwd = await place.folder();
        // Where JSR can't be reached, the reader's set-up has linked the
        // adapters.
        const adapters = existsSync(join(ROOT, ".cache/std"))
          ? [".cache/std"]
          : [];
        for (const file of [...list.trim().split(/\s+/), ...adapters]) {
          cpSync(join(ROOT, file), join(cwd, file), { recursive: true });
        }
        const receive = place.script(`${sample}:receive`, [], { cwd });
        const send = place.script(`${sample}:send`, [
          "--count",
          "6",
          "--interval",
          "0",
        ], { cwd });
        assertEquals(await send.exited, 0, send.output);
        await receive.prints(/^(handled|rejected)/, 6);
        assert(receive.matching(/^(rejected|deferred|not acked)/).length > 0);
        assertEquals(await receive.stop(), 0);
      },
    );
  }
}
