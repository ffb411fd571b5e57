// SPDX-License-Identifier: MIT

// What the samples share: a log, Ctrl-C, flags, addresses and the greeting.
// Nothing here keeps a message safe, so you can replace it with your own.

import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "@std/cli";
import { ConsoleHandler, Logger } from "@std/log";
import { textOf } from "./pump.ts";

// 1. The log.

const terminal = new ConsoleHandler("INFO", {
  formatter: ({ msg, datetime }) => stamped(msg, datetime),
  useColors: Deno.stdout.isTerminal() && !Deno.noColor,
});
export const log: Logger = new Logger("log", "INFO", { handlers: [terminal] });

/** The time, then the text, escaped so that a message can't forge a line. */
function stamped(text: string, at: Date = new Date()): string {
  const ms = String(at.getMilliseconds()).padStart(3, "0");
  const unprintable = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
  const line = text.replace(unprintable, escaped);
  return `${at.toTimeString().slice(0, 8)}.${ms} ${line}`;
}

function escaped(character: string): string {
  if (character === "\n") return "\\n";
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

// 2. Stopping.

/** What to do about the errors that a reader is likely to meet. */
const REMEDIES: [error: RegExp, remedy: string][] = [
  [/can't reach/, "To start one here: deno task up"],
  [/ConnectionOpenOk/, "Check the virtual host, and that this user may use it"],
  [
    /inequivalent arg.*\.dlq'/,
    "Read that DLQ with deno task dlq, or pick another --topic",
  ],
  [
    /inequivalent arg/,
    "Pick another --topic, or empty the queue and delete it",
  ],
  [/message nacked/, "RabbitMQ refused it, and the queue may be full"],
  [/compression not/, "Register a codec for it with kafkajs"],
];

/** What a client says when the port is of the wrong kind, and what that means. */
const WRONG_PORTS: [error: RegExp, meaning: string][] = [
  [
    /^Socket closed abruptly during opening handshake/,
    "hung up before the login. That is likely its management port " +
    "(AMQP is usually on 5672), or a TLS port, which needs amqps://",
  ],
  [
    /SSL routines.*wrong version number|before secure TLS connection/,
    "speaks no TLS on this port. Use amqp://, or its TLS port, usually 5671",
  ],
  [
    /^(Closed connection|Connection error: \w+ (ECONNRESET|EPIPE))/,
    "hung up. If it wants TLS or a login, give ssl or sasl to new Kafka()",
  ],
];

let ourBroker = "the broker"; // With its address, once we have read that.

/** Prints one line, and exits. */
export function fail(error: unknown): never {
  console.error(stamped(explained(textOf(error))));
  Deno.exit(1);
}

function explained(text: string): string {
  const [, meaning] = WRONG_PORTS.find(([known]) => known.test(text)) ?? [];
  if (meaning) return `${ourBroker} ${meaning}`;
  const [, remedy] = REMEDIES.find(([known]) => known.test(text)) ?? [];
  return remedy ? `${text}. ${remedy}` : text;
}

/** The same for a wrong flag or address, which has an exit code of its own. */
function failUsage(text: string): never {
  console.error(stamped(text));
  Deno.exit(2);
}

let finish: () => unknown = () => {};
let firstCtrlC: number | undefined;

/** On Ctrl-C or SIGTERM, waits for `work` and exits. A second one doesn't wait. */
export function onCtrlC(work: () => unknown): void {
  finish = work;
}

async function interrupt(): Promise<void> {
  if (firstCtrlC !== undefined) {
    // Under `deno task`, one Ctrl-C arrives twice in quick succession.
    if (Date.now() - firstCtrlC > 1000) Deno.exit(130);
    return;
  }
  firstCtrlC = Date.now();
  try {
    await finish();
  } finally {
    Deno.exit(0); // Even if the broker is away: it keeps what we haven't acked.
  }
}

// 3. Flags.

interface Flag {
  help: string;
  /** Gives the value, or throws the rule that the text breaks. */
  read(text: string): unknown;
}

const FLAGS: Record<string, Flag> = {
  topic: { help: "--topic NAME    the topic or queue", read: topicName },
  count: { help: "--count N       stop after N greetings", read: whole },
  interval: { help: "--interval MS   the time between greetings", read: whole },
  body: { help: "--body=TEXT     send this text once, as it is", read: String },
  fixed: { help: "--fixed         run without the bug", read: onOrOff },
  failures: { help: "--failures N    how often a greeting fails", read: whole },
  delays: { help: "--delays MS,MS  the wait before each retry", read: wholes },
};

/** Starts a script. It takes the flags that `defaults` names, and no others. */
export function readFlags<Flags extends object>(defaults: Flags): Flags {
  Deno.addSignalListener("SIGINT", interrupt);
  Deno.addSignalListener("SIGTERM", interrupt);
  addEventListener("unhandledrejection", ({ reason }) => fail(reason));

  const flags = { ...defaults } as Record<string, unknown>;
  const names = Object.keys(flags);
  const args = Deno.args.filter((arg) => arg !== "--"); // An npm habit.
  const given = parseArgs(args, {
    string: names,
    boolean: ["help", "h"],
    // The "" of `--body ""` comes here too.
    unknown: (arg) => arg && refuseUnknown(arg),
  });
  if (given.help || given.h) showHelp(flags);

  for (const name of names.filter((name) => name in given)) {
    const text = String(given[name]);
    const isBare = !text && args.includes(`--${name}`) && !args.includes("");
    if (isBare && name !== "fixed") failUsage(`--${name} needs a value`);
    try {
      flags[name] = FLAGS[name].read(text);
    } catch (rule) {
      failUsage(`--${name} must be ${textOf(rule)}: got "${text}"`);
    }
  }
  if ("body" in given && "count" in given && flags.count !== 1) {
    failUsage(`--body is sent once, so --count can't be ${flags.count}`);
  }
  return flags as Flags;
}

function refuseUnknown(arg: string): never {
  const mayBeValue = /^-[^-]/.test(arg);
  const hint = mayBeValue ? `. If it is a value, write --flag=${arg}` : "";
  failUsage(`unknown flag ${arg}: see --help${hint}`);
}

function showHelp(defaults: Record<string, unknown>): never {
  for (const [name, value] of Object.entries(defaults)) {
    console.log(value ? `${FLAGS[name].help} (${value})` : FLAGS[name].help);
  }
  console.log("KAFKA_BROKERS or RABBITMQ_URL names a broker (localhost)");
  Deno.exit(0);
}

function topicName(text: string): string {
  if (/^\w[\w.-]{0,199}$/.test(text.trim())) return text.trim();
  throw new Error("letters, digits, '.', '_' or '-'");
}

function whole(text: string): number {
  if (/^\d+$/.test(text.trim()) && Number(text) < 2 ** 31) return Number(text);
  throw new Error("a whole number below 2^31");
}

function wholes(text: string): number[] {
  return text.replace(/,\s*$/, "").split(",").map(whole);
}

function onOrOff(text: string): boolean {
  if (["", "true", "false"].includes(text)) return text !== "false";
  throw new Error("given alone");
}

// 4. Addresses.

export async function kafkaBrokers(): Promise<string[]> {
  const given = Deno.env.get("KAFKA_BROKERS")?.match(/[^\s,]+/g);
  const brokers = (given ?? ["localhost"]).map((broker) => {
    const [, host, port = "9092"] =
      broker.match(/^(?:plaintext:\/\/)?([\w.-]+)(?::(\d+))?\/?$/i) ?? [];
    if (host && +port > 0 && +port < 65536) return `${host}:${port}`;
    // Never show a password.
    const got = given?.join().includes("@") ? "a login" : `"${broker}"`;
    failUsage(`KAFKA_BROKERS must be host:port pairs: got ${got}`);
  });
  await checkReachable("Kafka", brokers);
  return brokers;
}

export async function rabbitmqUrl(): Promise<string> {
  const given = Deno.env.get("RABBITMQ_URL")?.trim() || "localhost";
  const url = URL.parse(given.includes("://") ? given : `amqp://${given}`);
  // A bare "/" or "#" in a password would make part of it pass for the host.
  if (!url || !/^amqps?:\/\/[^/?#]+([/?][^@]*)?$/.test(url.href)) {
    failUsage("RABBITMQ_URL must look like amqp://user:password@host:5672");
  }
  const port = url.port || (url.protocol === "amqps:" ? 5671 : 5672);
  await checkReachable("RabbitMQ", [`${url.hostname}:${port}`]);
  return url.href;
}

/** Fails at once if nobody listens, where a client would retry in silence. */
async function checkReachable(broker: string, hosts: string[]): Promise<void> {
  ourBroker = `${broker} at ${hosts}`;
  try {
    await Promise.any(hosts.map(async (host) => {
      const { hostname, port } = new URL(`tcp://${host}`);
      const signal = AbortSignal.timeout(7000);
      const socket = await Deno.connect({ hostname, port: +port, signal });
      socket.close();
    }));
  } catch (error) {
    const [first] = (error as AggregateError).errors;
    fail(`can't reach ${ourBroker}: ${textOf(first)}`);
  }
}

// 5. The greeting.

export type Greeting = { number: number; greeting: string };

/** Reads a greeting, or throws an error that says what is wrong with it. */
export function parse(body: Uint8Array): Greeting {
  if (body.length === 0) throw new Error("the body is empty");
  const text = new TextDecoder("utf-8", { fatal: true }).decode(body);
  const { number, greeting } = JSON.parse(text) ?? {};
  if (!Number.isInteger(number)) throw new Error("'number' must be an integer");
  if (typeof greeting !== "string") throw new Error("'greeting' must be text");
  return { number, greeting };
}

/** Yields `count` greetings, `interval` ms apart; or just `body`, if given. */
export async function* greetings(
  { count, interval, body }: { count: number; interval: number; body?: string },
): AsyncGenerator<{ id: string; text: string; body: string }> {
  // An id says which greeting it is, and no other run of a sender repeats it.
  const run = crypto.randomUUID().slice(-12);
  if (body !== undefined) {
    yield { id: `body-${run}`, text: body, body };
    return;
  }
  for (let number = 1; number <= count; number++) {
    const greeting = `Hello #${number}`;
    const sent = Promise.withResolvers<void>();
    onCtrlC(() => sent.promise); // Ctrl-C lets this one be sent and logged.
    yield {
      id: `hello-${number}-${run}`,
      text: greeting,
      body: JSON.stringify({ number, greeting }),
    };
    sent.resolve();
    if (number < count) await sleep(interval);
  }
}
