// SPDX-License-Identifier: MIT

// Real output for the READMEs. Each sample is played once, as in the demo.

import { play, setScene, type Stage } from "../../demo/play.ts";
import { type Line, Script } from "../../demo/script.ts";
import { eventsIn, type Sample } from "../../demo/story.ts";
import { timeline } from "../../demo/timeline.ts";

const played = new Map<string, Promise<Record<string, string>>>();
const printed = (lines: Line[]): string => lines.map((l) => l.raw).join("\n");

/** `name` is a task with its flags, or a sample and ":timeline". */
export async function outputOf(name: string): Promise<string> {
  if (name.startsWith("recipe:")) {
    const script = Script.task(name, []);
    if (await script.exited !== 0) throw new Error(printed(script.lines));
    return printed(script.lines);
  }
  const [stage, sample, part] = name.split(":");
  const key = `${stage}:${sample}`;
  if (!played.has(key)) played.set(key, run(stage as Stage, sample as Sample));
  const output = (await played.get(key))![part];
  if (output === undefined) throw new Error(`no such output: ${name}`);
  return output;
}

async function run(
  stage: Stage,
  sample: Sample,
): Promise<Record<string, string>> {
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
  return {
    ...Object.fromEntries(outputs),
    timeline: timeline(events).join("\n"),
  };
}
