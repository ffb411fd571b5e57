// SPDX-License-Identifier: MIT

// Runs pump-dlq on a place's topic.

import { Script } from "../../../compose/demo/script.ts";
import type { Place } from "../../../compose/harness/place.ts";

type Env = Record<string, string>;

export function start(
  { transport, topic, stack }: Place,
  [verb, ...flags]: string[],
  env?: Env,
): Script {
  return stack.use(
    Script.task("dlq", [transport, verb, topic, ...flags], { env }),
  );
}

export async function command(
  place: Place,
  args: string[],
  env?: Env,
): Promise<{ code: number; lines: string[]; output: string }> {
  const script = start(place, args, env);
  const code = await script.exited;
  const lines = script.lines.map(({ text }) => text);
  return { code, lines, output: script.output };
}
