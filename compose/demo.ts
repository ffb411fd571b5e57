// SPDX-License-Identifier: MIT

import { ensure } from "./brokers/ensure.ts";
import { BROKERS, TITLES } from "./brokers/kinds.ts";
import { choose } from "./choose.ts";
import { play, setScene, type Stage } from "./demo/play.ts";
import type { Line } from "./demo/script.ts";
import {
  eventsIn,
  faultsIn,
  MORALS,
  type Sample,
  SAMPLES,
} from "./demo/story.ts";
import { timeline } from "./demo/timeline.ts";

const STAGES: Stage[] = [...BROKERS, "embedded"];
const NAMES = { ...TITLES, embedded: "the embedded SQLite queue (no broker)" };
const on = (stage: string): string[] => SAMPLES.map((s) => `${stage}:${s}`);

const chosen = choose("demo", [...STAGES, ...STAGES.flatMap(on)]);
let names = (chosen.length > 0 ? chosen : BROKERS)
  .flatMap((name) => name.includes(":") ? [name] : on(name));

const needed = BROKERS.filter((b) => names.some((name) => name.startsWith(b)));
const serving = await Promise.all(needed.map(ensure));
const up = needed.filter((_, i) => serving[i]);
if (chosen.length === 0 && up.length === 0) {
  console.log(`No broker can be started, so this plays on ${NAMES.embedded}.`);
  names = on("embedded");
}

const stop = new AbortController();
Deno.addSignalListener("SIGINT", () => stop.abort());
Deno.addSignalListener("SIGTERM", () => stop.abort());

const summary: string[] = [];
let failed = false;
for (const name of new Set(names)) {
  const [stage, sample] = name.split(":") as [Stage, Sample];
  const faults = stage === "embedded" || up.includes(stage)
    ? await show(stage, sample).catch((error) => [error.message])
    : [`not played, for want of ${NAMES[stage]}`];
  if (stop.signal.aborted) Deno.exit(130);
  failed ||= faults.length > 0;
  const verdict = faults.length > 0 ? "FAILED" : "ok";
  const text = faults.join("; ") || MORALS[sample];
  summary.push(`${verdict.padEnd(7)}${name.padEnd(19)}${text}`);
}

console.log(`\n${summary.join("\n")}`);
if (up.length > 0) console.log("\nThe brokers stay up until: deno task down");
Deno.exit(failed ? 1 : 0);

/** Resolves with what went wrong. */
async function show(stage: Stage, sample: Sample): Promise<string[]> {
  console.log(`\n${`── ${sample} on ${NAMES[stage]} `.padEnd(79, "─")}`);
  await using scene = await setScene(stage, sample, echo);
  const transcript = await play(scene, sample, stop.signal);
  const events = [transcript.send, transcript.receive].flatMap(eventsIn);
  console.log(`\n${timeline(events).join("\n")}`);
  return faultsIn(sample, transcript);
}

/** Ids lose their random end, so that most lines fit in 80 columns. */
function echo(role: string, { raw }: Line): void {
  const line = raw.replace(/\b(hello-\d+)-[\da-f]{12}/, "$1-…");
  const trouble = /^\S+ (rejected|deferred|not acked|dead letter)/.test(line);
  const colour = trouble && Deno.stdout.isTerminal() ? "color: yellow" : "";
  console.log(colour ? "%c%s" : "%s%s", colour, `${role.padEnd(7)} │ ${line}`);
}
