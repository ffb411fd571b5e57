// SPDX-License-Identifier: MIT

// A sample's dlq task runs this first, with `deno run --preload`. Given one of
// the operator's flags, it does the work and exits. Otherwise dlq.ts follows.

import { UnreachableError } from "../transport/session.ts";
import { UsageError } from "./address.ts";
import {
  FLAGS,
  type Flags,
  helpText,
  readArguments,
  trimmed,
} from "./flags.ts";
import { hasFilter, requestOf } from "./request.ts";
import { run } from "./run.ts";
import { carryOut } from "./verbs.ts";

interface TaskFlags extends Flags {
  topic?: string;
  replay?: boolean;
  purge?: boolean;
}

const [broker, sample] = Deno.mainModule.split("/").slice(-3);
if (Deno.args.some(isForOperator)) {
  await operate(broker, `greeting.${sample}`, Deno.args);
}

/** Any flag but --topic, which is the only one that dlq.ts takes. */
function isForOperator(arg: string): boolean {
  return arg.startsWith("-") && arg !== "--" && !/^--topic(=|$)/.test(arg);
}

function operate(
  broker: string,
  usualTopic: string,
  args: string[],
): Promise<never> {
  const { id, reason, error, since, until, limit, rate, group, help } = FLAGS;
  const meaning = `the source topic or queue (${usualTopic})`;
  const known = {
    topic: { usage: "--topic NAME", meaning, read: trimmed },
    replay: { usage: "--replay", meaning: "send the letters back, and exit" },
    purge: { usage: "--purge", meaning: "discard the letters, and exit" },
    json: { usage: "--json", meaning: "print the letters as JSON, and exit" },
    ...{ id, reason, error, since, until, limit, rate },
    all: { usage: "--all", meaning: "purge every group that --error finds" },
    ...broker === "kafka" && { group },
    help,
  };
  return run(async (signal) => {
    const { flags, words } = readArguments<TaskFlags>(args, known);
    if (flags.help) return console.log(helpText(known));
    const { topic = usualTopic, replay, purge, ...rest } = flags;
    const verbs = Object.entries({ replay, purge, list: rest.json })
      .filter(([, asked]) => asked).map(([verb]) => verb);
    if (verbs.length > 1) {
      throw new UsageError("choose --replay or --purge or --json");
    }
    const all = rest.all || purge && !hasFilter(rest);
    const asked = [broker, verbs[0] ?? "watch", topic, ...words];
    await carryOut(requestOf(asked, { ...rest, all }), signal).catch(withHint);
  });
}

function withHint(error: unknown): never {
  if (!(error instanceof UnreachableError)) throw error;
  throw new Error(`${error.message}. To start one here: deno task up`);
}
