// SPDX-License-Identifier: MIT

import { parseArgs } from "@std/cli";

/** The command line or the environment is wrong: exit code 2. */
export class UsageError extends Error {}

/** A flag's usage, its meaning and, unless it is a switch, its reader. */
export type Flag = [string, string, ((text: string) => unknown)?];

export const FLAGS: Record<string, Flag> = {
  topic: ["--topic NAME", "the topic or queue", topicName],
  failures: ["--failures N", "how often a failing greeting fails", whole],
  delays: ["--delays MS,MS", "the wait before each retry", wholeList],
  fixed: ["--fixed", "run the handler with its bug fixed"],
};

/** Reads the flags that `defaults` names, and refuses any other. */
export function parseFlags<Flags extends object>(
  args: string[],
  defaults: Flags,
  known: Record<string, Flag> = FLAGS,
): Flags | "help" {
  const names = Object.keys(defaults);
  const valued = names.filter((name) => known[name][2]);
  const switches = names.filter((name) => !known[name][2]);
  const given: Record<string, unknown> = parseArgs(
    joined(args, valued, switches),
    {
      string: valued,
      boolean: ["help", ...switches],
      unknown: (arg: string) => {
        const kind = arg.startsWith("-") ? "flag" : "argument";
        throw new UsageError(`unknown ${kind} ${arg}: see --help`);
      },
    },
  );
  if (given.help) return "help";
  const flags = { ...defaults } as Record<string, unknown>;
  for (const name of names.filter((name) => name in given)) {
    try {
      flags[name] = known[name][2]?.(String(given[name])) ?? given[name];
    } catch (error) {
      const rule = (error as Error).message;
      throw new UsageError(`--${name} must be ${rule}: got "${given[name]}"`);
    }
  }
  return flags as Flags;
}

export function helpText(defaults: object, known = FLAGS): string {
  const lines = Object.entries(defaults).map(([name, value]) => {
    const [usage, meaning] = known[name];
    const shown = value === Infinity ? "until Ctrl-C" : value;
    return `  ${usage.padEnd(16)}${meaning}${shown ? ` (${shown})` : ""}`;
  });
  return ["Flags:", ...lines, "  --help          show this"].join("\n");
}

/** Writes `--body -1` as `--body=-1`, or its value would be read as a flag. */
function joined(
  [...args]: string[],
  valued: string[],
  switches: string[],
): string[] {
  const result: string[] = [];
  for (let arg; (arg = args.shift()) !== undefined;) {
    const [, name, value] = arg.match(/^--(\w+)(=.*)?$/s) ?? [];
    if (valued.includes(name) && !value) {
      if (args.length === 0) throw new UsageError(`${arg} needs a value`);
      result.push(`${arg}=${args.shift()}`);
    } else if (switches.includes(name) && /^=(?!(true|false)$)/.test(value)) {
      throw new UsageError(`--${name} takes no value: got ${arg}`);
    } else if (arg !== "--") result.push(arg === "-h" ? "--help" : arg);
  }
  return result;
}

export function whole(text: string): number {
  if (/^\s*\d+\s*$/.test(text) && +text < 2 ** 31) return +text;
  throw new Error(`a whole number from 0 to ${2 ** 31 - 1}`);
}

function wholeList(text: string): number[] {
  const parts = text.replace(/,\s*$/, "").split(",");
  if (parts.every((part) => /^\s*\d+\s*$/.test(part))) return parts.map(whole);
  throw new Error("milliseconds, as in 1000,2000");
}

/** Kafka's rule, less the room that ".retry.<ms>" takes. */
function topicName(text: string): string {
  if (/^\w[\w.-]{0,199}$/.test(text.trim())) return text.trim();
  throw new Error("a name of up to 200 letters, digits, '.', '_' and '-'");
}
