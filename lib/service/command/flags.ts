// SPDX-License-Identifier: MIT

// Reads the operator's flags, and refuses any that it would have to ignore.

import { parseArgs } from "node:util";
import { MAX_DELAY } from "../transport/contract.ts";
import { UsageError } from "./address.ts";

export interface Flags {
  group?: string;
  id?: string[];
  reason?: string;
  error?: string;
  since?: string;
  until?: string;
  limit?: number;
  rate?: number;
  delays?: number[];
  body?: string;
  config?: string;
  json?: boolean;
  counts?: boolean;
  all?: boolean;
  version?: boolean;
  help?: boolean;
}

export interface Flag {
  usage: string;
  meaning: string;
  /** A switch has none. It throws the rule that the text breaks. */
  read?: (text: string) => unknown;
  /** It may be given more than once, and its values make a list. */
  repeats?: true;
}

export const OUR_REASONS = [
  "DeliveryError",
  "RetriesExhausted",
  "Unacceptable",
];
/** With RabbitMQ's, for the letters that it has dead-lettered itself. */
const REASONS = [
  ...OUR_REASONS,
  "rejected",
  "expired",
  "maxlen",
  "delivery_limit",
];

export const FLAGS: Record<keyof Flags, Flag> = {
  id: {
    usage: "--id ID",
    meaning: "only this message; repeat it for more",
    read: trimmed,
    repeats: true,
  },
  reason: {
    usage: "--reason WHY",
    meaning: `only one of ${OUR_REASONS.join(", ")}`,
    read: knownReason,
  },
  error: {
    usage: "--error TEXT",
    meaning: "only errors with this text, which may be a pasted line",
    read: trimmed,
  },
  since: {
    usage: "--since TIME",
    meaning:
      "only letters from then on: 2027-01-02T14:00, or an age such as 90m",
    read: trimmed,
  },
  until: {
    usage: "--until TIME",
    meaning: "only letters up to then",
    read: trimmed,
  },
  limit: { usage: "--limit N", meaning: "at most this many", read: count },
  rate: {
    usage: "--rate N",
    meaning: "replay: at most this many letters a second",
    read: (text) => count(text.replace(/\/s(ec)?\s*$/, "")),
  },
  group: {
    usage: "--group NAME",
    meaning: "Kafka: the consumer group, if it isn't the topic",
    read: trimmed,
  },
  json: { usage: "--json", meaning: "status, list: print JSON" },
  counts: {
    usage: "--counts",
    meaning: "status: only the numbers, quickly and beside any other call",
  },
  delays: {
    usage: "--delays MS,MS",
    meaning: "status on RabbitMQ: the delays, if they aren't round numbers",
    read: delays,
  },
  body: {
    usage: "--body FILE",
    meaning: "replay with --id: send this body in place of the letter's",
    read: trimmed,
  },
  all: {
    usage: "--all",
    meaning: "purge: every letter, or every group that --error finds",
  },
  config: {
    usage: "--config FILE",
    meaning: "connect's options, as JSON or as a module's default export",
    read: trimmed,
  },
  version: { usage: "--version", meaning: "show the version" },
  help: { usage: "--help", meaning: "show this" },
};

/** Gives the flags that were set, and the words that are not flags. */
export function readArguments<Read extends Flags>(
  args: string[],
  known: Record<string, Flag>,
): { flags: Read; words: string[] } {
  const valued = Object.keys(known).filter((name) => known[name].read);
  const { tokens } = parseArgs({
    args: args[0] === "--" ? args.slice(1) : args,
    options: Object.fromEntries(valued.map((n) => [n, { type: "string" }])),
    strict: false,
    tokens: true,
  });
  const flags: Record<string, unknown> = {};
  const words: string[] = [];
  for (const token of tokens) {
    if (token.kind === "positional") words.push(token.value);
    if (token.kind !== "option") continue;
    const name = token.rawName === "-h" ? "help" : token.name;
    if (!Object.hasOwn(known, name)) {
      throw new UsageError(`unknown flag ${token.rawName}: see --help`);
    }
    const value = valueOf(name, known[name], token.value, token.inlineValue);
    if (known[name].repeats) flags[name] = [flags[name] ?? [], value].flat();
    else if (name in flags) throw new UsageError(`--${name} is given twice`);
    else flags[name] = value;
  }
  return { flags: flags as Read, words };
}

function valueOf(
  name: string,
  { read }: Flag,
  text: string | undefined,
  afterEquals = false,
): unknown {
  if (!read) {
    if (/^(true|false)$/.test(text ?? "true")) return text !== "false";
    throw new UsageError(`--${name} takes no value: got "${text}"`);
  }
  // An empty shell variable leaves the next flag where the value should be.
  if (text === undefined || text.startsWith("--") && !afterEquals) {
    throw new UsageError(`--${name} needs a value`);
  }
  try {
    return read(text);
  } catch (rule) {
    const { message } = rule as Error;
    throw new UsageError(`--${name} must be ${message}: got "${text}"`);
  }
}

export function helpText(known: Record<string, Flag>): string {
  const lines = Object.values(known)
    .map(({ usage, meaning }) => `  ${usage.padEnd(16)}${meaning}`);
  return `Flags:
${lines.join("\n")}

Environment:
  KAFKA_BROKERS   host:port pairs (localhost:9092)
  RABBITMQ_URL    amqp://user:password@host:port/vhost (localhost, as guest)`;
}

export function trimmed(text: string): string {
  if (text.trim()) return text.trim();
  throw new Error("some text");
}

function count(text: string): number {
  if (/^\s*\d{1,9}\s*$/.test(text) && +text > 0) return +text;
  throw new Error("a whole number, 1 or more");
}

function delays(text: string): number[] {
  const parts = text.replace(/,\s*$/, "").split(",");
  const isDelay = (ms: string) => /^\s*\d+\s*$/.test(ms) && +ms <= MAX_DELAY;
  if (parts.every(isDelay)) return parts.map(Number);
  throw new Error("milliseconds, as in 1000,2000");
}

function knownReason(text: string): string {
  const wanted = text.trim().toLowerCase();
  const reason = REASONS.find((known) => known.toLowerCase() === wanted);
  if (reason) return reason;
  throw new Error(`one of ${REASONS.join(", ")}`);
}
