// SPDX-License-Identifier: MIT

// Fills in the defaults, and refuses a mistake before a message meets it.

import { inspect } from "node:util";
import { asText, type Envelope } from "../envelope.ts";
import { plainLog } from "../report.ts";
import {
  DEFAULT_DELAYS,
  type Delays,
  MAX_DELAY,
  type Outgoing,
  type Running,
  type Subscription,
} from "./contract.ts";

type Optional = "onOutcome" | "onState" | "tombstone";
export type Checked<T> =
  & Required<Omit<Subscription<T>, Optional>>
  & Pick<Subscription<T>, Optional>;

/** What names a subscription's queues. `delays` is there if it was given. */
export type Named = Required<Running> & Delays & { topic: string };

/** The options that only one broker has. */
const OWN_OPTIONS: Record<string, string[]> = {
  Kafka: ["group", "fromBeginning", "tombstone"],
  RabbitMQ: ["bindings", "deliveryLimit"],
};

const SUBSCRIPTION = [
  ...["topic", "parse", "handler", "delays", "pause", "concurrency", "grace"],
  ...["onOutcome", "onState", "signal", "log"],
  ...Object.values(OWN_OPTIONS).flat(),
];

/** With an envelope's other fields, so that one can be forwarded whole. */
const OUTGOING = [
  ...["body", "id", "key", "headers", "properties", "timestamp", "exchange"],
  ...["routingKey", "deliveries", "typedHeaders"],
];

/** What every envelope from RabbitMQ has. */
const WHOLE = ["id", "headers", "properties", "exchange", "routingKey"];

export function checked<T>(given: Subscription<T>): Checked<T> {
  const { delays = DEFAULT_DELAYS, ...named } = checkedName(given);
  const { parse, handler, onOutcome, onState, tombstone } = given;
  const { pause = 1000, concurrency = 1, grace = 5000 } = given;
  checkFunctions({ parse, handler });
  const optional = { onOutcome, onState, tombstone };
  checkOptionalFunctions(optional);
  checkWhole("pause", pause);
  checkWhole("grace", grace);
  checkWhole("concurrency", concurrency, 1, 10_000);
  const timing = { delays, pause, concurrency, grace };
  return { ...named, parse, handler, ...timing, ...optional };
}

/** For `deadLetters`, which may be given a whole subscription. */
export function checkedName(
  given: Running & Delays & { topic: string },
  ...more: string[]
): Named {
  checkOptions("a subscription", given, [...SUBSCRIPTION, ...more]);
  const { topic, delays } = given;
  checkName("topic", topic);
  if (delays !== undefined && !Array.isArray(delays)) {
    throw wrong("delays", "a list", delays);
  }
  for (const delay of delays ?? []) checkWhole("each of delays", delay);
  return { topic, delays, ...running(given) };
}

/**
 * Refuses the other broker's options, which this one would have to ignore. The
 * embedded queue stands in for both, and decides for itself.
 */
export function checkOwnOptions(given: object, kind: string): void {
  if (!(kind in OWN_OPTIONS)) return;
  const options = given as Record<string, unknown>;
  for (const [owner, names] of Object.entries(OWN_OPTIONS)) {
    for (const name of owner === kind ? [] : names) {
      if (options[name] === undefined) continue;
      // A queue is always read from its beginning.
      if (name === "fromBeginning" && options[name] === true) continue;
      const advice = name === "group" ? `. ${A_QUEUE_EACH}` : "";
      throw new TypeError(
        `${name} is for ${owner}, and not for ${kind}${advice}`,
      );
    }
  }
}

const A_QUEUE_EACH = "Receivers of one queue split its messages, so give " +
  "each service its own topic, with bindings";

export function running(given: Running): Required<Running> {
  const { log = console, signal = new AbortController().signal } = given;
  const { info, warn, error } = Object(log);
  checkFunctions({ "log.info": info, "log.warn": warn, "log.error": error });
  if (typeof signal?.aborted !== "boolean") {
    throw wrong("signal", "an AbortSignal", signal);
  }
  return { log: plainLog(log), signal };
}

export function checkOptions(
  of: string,
  given: unknown,
  known: string[],
): void {
  const takes = `${of} takes { ${known.join(", ")} }`;
  if (typeof given !== "object" || given === null || Array.isArray(given)) {
    throw new TypeError(`${takes}: got ${kindOf(given)}`);
  }
  const unknown = Object.keys(given).find((name) => !known.includes(name));
  if (unknown === undefined) return;
  throw new TypeError(`unknown option ${unknown}: ${takes}`);
}

export function checkFunctions(options: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(options)) {
    if (typeof value !== "function") throw wrong(name, "a function", value);
  }
}

export function checkOptionalFunctions(options: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined) checkFunctions({ [name]: value });
  }
}

export function checkName(option: string, name: unknown): void {
  if (typeof name !== "string" || !name) throw wrong(option, "a name", name);
}

export function checkWhole(
  name: string,
  value: number,
  min = 0,
  max: number = MAX_DELAY,
): void {
  if (Number.isInteger(value) && value >= min && value <= max) return;
  const rule = `a whole number from ${min} to ${max}`;
  throw new RangeError(`${name} must be ${rule}: got ${inspect(value)}`);
}

export function wrong(name: string, rule: string, value: unknown): Error {
  const got = inspect(value, { depth: -1 });
  return new TypeError(`${name} must be ${rule}: got ${got}`);
}

/** Gives an outgoing message its id, and turns its text into bytes. */
export function seal(call: "send" | "publish", message: Outgoing): Envelope {
  checkOptions(call, message, OUTGOING);
  const { exchange, routingKey } = message as Envelope;
  const routed = exchange !== undefined || routingKey !== undefined;
  if (routed && !WHOLE.every((field) => field in message)) {
    throw new TypeError(
      `a message for ${call} takes no exchange or routingKey: ` +
        "call publish(exchange, routingKey, message)",
    );
  }
  const { id, body, key, properties } = message;
  const headers = message.headers ?? {};
  if (typeof (id ?? "") === "object") throw wrong("id", "text", id);
  if (Symbol.iterator in Object(headers) || typeof headers !== "object") {
    throw wrong("headers", "a plain object", headers);
  }
  return {
    id: String(id ?? "") || asText(headers.MessageId ?? "") ||
      crypto.randomUUID(),
    body: body === null ? null : bytesOf("body", body),
    key: key == null ? undefined : bytesOf("key", key),
    headers,
    properties,
  };
}

export function bytesOf(name: string, value: string | Uint8Array): Uint8Array {
  if (typeof value === "string") return new TextEncoder().encode(value);
  if (value instanceof Uint8Array) return value;
  throw new TypeError(`${name} must be text or bytes: got ${kindOf(value)}`);
}

/** Not the value, which may be a body or hold a password. */
function kindOf(value: unknown): string {
  if (Array.isArray(value)) return "a list";
  return value == null ? `${value}` : `a value of type ${typeof value}`;
}
