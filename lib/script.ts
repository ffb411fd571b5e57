// SPDX-License-Identifier: MIT

// The samples' props: a log, flags, addresses, Ctrl-C and the greeting. Nothing
// here keeps a message safe, so you can replace it with your own.

import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "@std/cli";
import { ConsoleHandler, Logger } from "@std/log";

/** The time, then the text, escaped so that a message can't forge a line. */
function stamped(text: string, at: Date = new Date()): string {
  const ms = `${at.getMilliseconds()}`.padStart(3, "0");
  const line = text.replaceAll("\n", "\\n").replace(
    /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  return `${at.toTimeString().slice(0, 8)}.${ms} ${line}`;
}

const terminal = new ConsoleHandler("INFO", {
  formatter: ({ msg, datetime }) => stamped(msg, datetime),
  useColors: Deno.stdout.isTerminal() && !Deno.noColor,
});
export const log: Logger = new Logger("log", "INFO", { handlers: [terminal] });

const REMEDIES: Record<string, string> = {
  "inequivalent arg": "Pick another --topic, or empty the queue and delete it",
  "ConnectionOpenOk": "Check the virtual host, and that this user may use it",
  "can't reach": "To start one here: deno task up",
  "message nacked": "RabbitMQ refused it, and the queue may be full",
  "compression not": "Register a codec for it with kafkajs",
};

/** Prints one line, and exits: with 2 for a wrong flag or address. */
export function fail(error: unknown, exitCode = 1): never {
  const text = String(Object(error).message || error);
  const known = Object.keys(REMEDIES).find((words) => text.includes(words));
  console.error(stamped(known ? `${text}. ${REMEDIES[known]}` : text));
  Deno.exit(exitCode);
}

let stop: () => unknown = () => {};
let stoppedAt: number | undefined;
/** On Ctrl-C, waits for `finish` and exits. A second Ctrl-C doesn't wait. */
export const onCtrlC = (finish: () => unknown): void => void (stop = finish);

function interrupt(): void {
  if (!stoppedAt) Promise.try(stop).catch(() => {}).then(() => Deno.exit(0));
  stoppedAt ??= Date.now(); // Under `deno task`, one Ctrl-C arrives twice.
  if (Date.now() - stoppedAt > 1000) Deno.exit(130);
}

const HELP: Record<string, string> = {
  topic: "--topic NAME    the topic or queue",
  count: "--count N       stop after N greetings",
  interval: "--interval MS   the time between greetings",
  body: "--body TEXT     send this text once, as it is",
  fixed: "--fixed         run the handler with its bug fixed",
  failures: "--failures N    how often a failing greeting fails",
  delays: "--delays MS,MS  the wait before each retry",
};

/** Starts a script. It takes the flags that `defaults` names, and no others. */
export function readFlags<Flags extends object>(defaults: Flags): Flags {
  Deno.addSignalListener("SIGINT", interrupt);
  Deno.addSignalListener("SIGTERM", interrupt);
  addEventListener("unhandledrejection", ({ reason }) => fail(reason));

  const flags = { ...defaults } as Record<string, unknown>;
  const names = Object.keys(flags);
  const args = Deno.args.filter((arg) => arg !== "--");
  for (const [i, arg] of args.entries()) { // In `--body -1`, -1 is no flag.
    if (!names.some((name) => arg === `--${name}`)) continue;
    const [value] = arg === "--fixed" ? ["true"] : args.splice(i + 1, 1);
    args[i] += `=${value ?? fail(`${arg} needs a value`, 2)}`;
  }
  if (args.includes("--help") || args.includes("-h")) {
    const shown = (name: string) => flags[name] ? ` (${flags[name]})` : "";
    for (const name of names) console.log(HELP[name] + shown(name));
    console.log("KAFKA_BROKERS or RABBITMQ_URL names a broker (localhost)");
    Deno.exit(0);
  }
  const unknown = (arg: string) => fail(`unknown flag ${arg}: see --help`, 2);
  const given = parseArgs(args, { string: names, unknown });
  for (const name of names.filter((name) => name in given)) {
    flags[name] = readValue(name, `${given[name]}`);
  }
  if ("body" in given && "count" in given && flags.count !== 1) {
    fail(`--body is sent once, so --count can't be ${flags.count}`, 2);
  }
  return flags as Flags;
}

function readValue(name: string, text: string): unknown {
  function check(value: string, form: RegExp, rule: string): string {
    if (form.test(value.trim())) return value.trim();
    fail(`--${name} must be ${rule}: got "${text}"`, 2);
  }
  const whole = (n: string): number =>
    +check(+n < 2 ** 31 ? n : "", /^\d+$/, "a whole number below 2^31");
  if (name === "body") return text;
  if (name === "fixed") return check(text, /^(true|false)$/, "bare") === "true";
  if (name === "delays") return text.replace(/,\s*$/, "").split(",").map(whole);
  if (name !== "topic") return whole(text);
  return check(text, /^\w[\w.-]{0,199}$/, "letters, digits, '.', '_' or '-'");
}

/** Hands flags such as --replay to the operator's command, if that is here. */
export async function operate(broker: string, topic: string): Promise<void> {
  if (/^(--topic[ =][\w.-]+)?$/.test(Deno.args.join(" "))) return;
  const command = await import(import.meta.resolve("./service/command/task.ts"))
    .catch((error) => /^Module not found/.test(error.message) || fail(error));
  await command.operate?.(broker, topic, Deno.args);
}

export async function kafkaBrokers(): Promise<string[]> {
  const given = Deno.env.get("KAFKA_BROKERS")?.match(/[^\s,]+/g);
  const brokers = (given ?? ["localhost"]).map((broker) => {
    const url = URL.parse(`tcp://${broker.replace(/^plaintext:\/\//i, "")}`);
    if (url && !url.username) return `${url.hostname}:${url.port || 9092}`;
    fail("KAFKA_BROKERS must be host:port pairs, with commas between them", 2);
  });
  await knock("Kafka", brokers);
  return brokers;
}

export async function rabbitmqUrl(): Promise<string> {
  const given = Deno.env.get("RABBITMQ_URL")?.trim() || "localhost";
  const url = URL.parse(given.includes("://") ? given : `amqp://${given}`);
  // A bare "/" or "#" in a password would make part of it pass for the host.
  if (!url || !/^amqps?:\/\/[^/?#]+([/?][^@]*)?$/.test(url.href)) {
    fail("RABBITMQ_URL must look like amqp://user:password@host:5672", 2);
  }
  const port = url.port || (url.protocol === "amqps:" ? 5671 : 5672);
  await knock("RabbitMQ", [`${url.hostname}:${port}`]);
  return url.href;
}

/** Fails at once if nobody listens, where a client would retry in silence. */
async function knock(broker: string, hosts: string[]): Promise<void> {
  await Promise.any(hosts.map(async (host) => {
    const { hostname, port } = new URL(`tcp://${host}`);
    const signal = AbortSignal.timeout(7000);
    (await Deno.connect({ hostname, port: +port, signal })).close();
  })).catch((e) => fail(`can't reach ${broker} at ${hosts}: ${e.errors[0]}`));
}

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
): AsyncGenerator<{ text: string; body: string }> {
  if (body !== undefined) return yield { text: body, body };
  for (let number = 1; number <= count; number++) {
    const greeting = `Hello #${number}`;
    const sent = Promise.withResolvers<void>();
    onCtrlC(() => sent.promise);
    yield { text: greeting, body: JSON.stringify({ number, greeting }) };
    sent.resolve();
    if (number < count) await sleep(interval);
  }
}
