// SPDX-License-Identifier: MIT

import { parseArgs } from "@std/cli";
import { MAX_DELAY } from "./transport.ts";

export interface Flags {
  topic: string;
  count: number;
  interval: number;
  body: string | undefined;
  failures: number;
  delays: number[];
  fixed: boolean;
  replay: boolean;
  purge: boolean;
  id: string | undefined;
}

/** The command line or the environment is wrong: exit code 2. */
export class UsageError extends Error {}

/** Each flag's usage, its meaning and, unless it is a switch, its reader. */
const FLAGS: {
  [Name in keyof Flags]: [string, string, ((text: string) => Flags[Name])?];
} = {
  topic: ["--topic NAME", "the topic or queue", topicName],
  count: ["--count N", "stop after N greetings", whole],
  interval: ["--interval MS", "the time between greetings", whole],
  body: ["--body TEXT", "send this text once, as it is", String],
  failures: ["--failures N", "how often a failing greeting fails", whole],
  delays: ["--delays MS,MS", "the wait before each retry", wholeList],
  fixed: ["--fixed", "run the handler with its bug fixed"],
  replay: ["--replay", "send the dead letters back, and exit"],
  purge: ["--purge", "discard the dead letters, and exit"],
  id: ["--id ID", "replay or purge only this message", (id) => id.trim()],
};

/**
 * Reads the flags that `defaults` names, and refuses any other.
 *
 * ```ts
 * import { assertEquals } from "@std/assert";
 *
 * const flags = parseFlags(["--count", "3"], { count: 1, interval: 500 });
 * assertEquals(flags, { count: 3, interval: 500 });
 * ```
 */
export function parseFlags<Name extends keyof Flags>(
  args: string[],
  defaults: Pick<Flags, Name>,
): Pick<Flags, Name> | "help" {
  const names = Object.keys(defaults) as (keyof Flags)[];
  const valued: string[] = names.filter((name) => FLAGS[name][2]);
  const given: Record<string, unknown> = parseArgs(joined(args, valued), {
    string: valued,
    boolean: ["help", ...names.filter((name) => !FLAGS[name][2])],
    unknown: (arg: string) => {
      const kind = arg.startsWith("-") ? "flag" : "argument";
      throw new UsageError(`unknown ${kind} ${arg}: see --help`);
    },
  });
  if (given.help) return "help";

  const flags: Record<string, unknown> = { ...defaults };
  for (const name of names) {
    const [value, read] = [given[name], FLAGS[name][2]];
    if (value === undefined) continue;
    try {
      flags[name] = read ? read(String(value)) : value;
    } catch (error) {
      const rule = (error as Error).message;
      throw new UsageError(`--${name} must be ${rule}: got "${value}"`);
    }
  }
  checkTogether(flags);
  return flags as Pick<Flags, Name>;
}

export function helpText(defaults: Partial<Flags>): string {
  const lines = Object.entries(defaults).map(([name, value]) => {
    const [usage, meaning] = FLAGS[name as keyof Flags];
    const shown = value === Infinity ? "until Ctrl-C" : value;
    return `  ${usage.padEnd(16)}${meaning}${shown ? ` (${shown})` : ""}`;
  });
  return ["Flags:", ...lines, "  --help          show this"].join("\n");
}

/** Writes `--body -1` as `--body=-1`, or its value would be read as a flag. */
function joined(args: string[], valued: string[]): string[] {
  const rest = [...args];
  const result: string[] = [];
  while (rest.length > 0) {
    const arg = rest.shift()!;
    if (valued.some((name) => arg === `--${name}`)) {
      if (rest.length === 0) throw new UsageError(`${arg} needs a value`);
      result.push(`${arg}=${rest.shift()}`);
    } else if (/^--(fixed|replay|purge)=(?!(true|false)$)/.test(arg)) {
      throw new UsageError(`${arg.split("=")[0]} takes no value: got ${arg}`);
    } else if (arg !== "--") result.push(arg === "-h" ? "--help" : arg);
  }
  return result;
}

function checkTogether(flags: Partial<Flags>): void {
  const { replay, purge, id, body, count } = flags;
  if (replay && purge) throw new UsageError("choose --replay or --purge");
  if (id !== undefined && !replay && !purge) {
    throw new UsageError("--id goes with --replay or --purge");
  }
  if (body !== undefined && count !== Infinity && count !== 1) {
    throw new UsageError(`--body is sent once, so --count can't be ${count}`);
  }
}

function whole(text: string): number {
  if (/^\s*\d+\s*$/.test(text) && Number(text) <= MAX_DELAY) return +text;
  throw new Error(`a whole number from 0 to ${MAX_DELAY}`);
}

function wholeList(text: string): number[] {
  try {
    return text.replace(/,\s*$/, "").split(",").map(whole);
  } catch {
    throw new Error(`milliseconds up to ${MAX_DELAY}, as in 1000,2000`);
  }
}

/** Kafka's rule, less the room that ".retry.<ms>" takes. */
function topicName(text: string): string {
  if (/^\w[\w.-]{0,199}$/.test(text.trim())) return text.trim();
  throw new Error("a name of up to 200 letters, digits, '.', '_' and '-'");
}
