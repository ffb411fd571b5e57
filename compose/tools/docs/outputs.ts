// SPDX-License-Identifier: MIT

// Real output for the READMEs. Each sample is played once, as in the demo.

import { play, setScene, type Stage } from "../../demo/play.ts";
import { type Line, Script } from "../../demo/script.ts";
import { type Event, eventsIn, type Sample } from "../../demo/story.ts";

interface Run {
  outputs: Record<string, string>;
  events: Event[];
}

const runs = new Map<string, Promise<Run>>();
const printed = (lines: Line[]): string => lines.map((l) => l.raw).join("\n");

/** `name` is a task with its flags. */
export async function outputOf(name: string): Promise<string> {
  if (name.startsWith("recipe:")) {
    const script = Script.task(name, []);
    if (await script.exited !== 0) throw new Error(printed(script.lines));
    return printed(script.lines);
  }
  const [stage, sample, part] = name.split(":");
  const output =
    (await runOnce(stage as Stage, sample as Sample)).outputs[part];
  if (output === undefined) throw new Error(`no such output: ${name}`);
  return output;
}

/** What the sender did, and then what the receiver did. */
export async function eventsOf(stage: Stage, sample: Sample): Promise<Event[]> {
  return (await runOnce(stage, sample)).events;
}

function runOnce(stage: Stage, sample: Sample): Promise<Run> {
  const key = `${stage}:${sample}`;
  if (!runs.has(key)) runs.set(key, run(stage, sample));
  return runs.get(key)!;
}

async function run(stage: Stage, sample: Sample): Promise<Run> {
  await using scene = await setScene(stage, sample);
  const transcript = await play(scene, sample);
  const parts: Record<string, Line[]> = { ...transcript };
  if (sample === "reject") {
    const replay = scene.start("dlq", "--replay");
    await replay.exited;
    const fixed = scene.start("receive", "--fixed");
    await fixed.prints(/^handled/);
    parts["dlq --replay"] = replay.lines;
    parts["receive --fixed"] = fixed.lines;
  }
  const outputs = Object.entries(parts).map((
    [part, lines],
  ) => [part, printed(lines).replaceAll(scene.topic, `greeting.${sample}`)]);
  const events = [transcript.send, transcript.receive].flatMap(eventsIn);
  return { outputs: Object.fromEntries(outputs), events };
}
