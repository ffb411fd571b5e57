// SPDX-License-Identifier: MIT

// Fills in the defaults, and refuses a mistake before a message meets it.

import { inspect } from "node:util";
import type { Envelope } from "../pump.ts";
import { plainLog } from "../report.ts";
import {
  DEFAULT_DELAYS,
  MAX_DELAY,
  type Outgoing,
  type Running,
  type Subscription,
} from "./contract.ts";

export type Checked<T> =
  & Required<Omit<Subscription<T>, "onOutcome">>
  & Pick<Subscription<T>, "onOutcome">;

const SUBSCRIPTION = [
  ...["topic", "parse", "handler", "delays", "pause", "concurrency"],
  ...["onOutcome", "signal", "log", "group", "fromBeginning"],
];

/** With an envelope's other fields, so that one can be forwarded whole. */
const OUTGOING = [
  ...["body", "id", "key", "headers", "properties", "timestamp", "exchange"],
  ...["routingKey", "deliveries", "typedHeaders"],
];

export function checked<T>(given: Subscription<T>): Checked<T> {
  const named = checkedName(given);
  const { parse, handler, onOutcome } = given;
  const { delays = DEFAULT_DELAYS, pause = 1000, concurrency = 1 } = given;
  checkFunctions({ parse, handler });
  if (onOutcome !== undefined) checkFunctions({ onOutcome });
  if (!Array.isArray(delays)) throw wrong("delays", "a list", delays);
  for (const delay of delays) checkWhole("each of delays", delay);
  checkWhole("pause", pause);
  checkWhole("concurrency", concurrency, 1, 10_000);
  return { ...named, parse, handler, delays, pause, concurrency, onOutcome };
}

/** For `deadLetters`, which may be given a whole subscription. */
export function checkedName(
  given: Running & { topic: string },
): Required<Running> & { topic: string } {
  checkOptions("a subscription", given, SUBSCRIPTION);
  checkName("topic", given.topic);
  return { topic: given.topic, ...running(given) };
}

export function running(given: Running): Required<Running> {
  const { log = console, signal = new AbortController().signal } = given;
  const { info, warn, error } = Object(log);
  checkFunctions({ "log.info": info, "log.warn": warn, "log.error": error });
  if (typeof signal?.aborted !== "boolean") {
    throw wrong("signal", "an AbortSignal", signal);
  }
  return { log: plainLog(log), signal };
}

/** For a broker whose queues have one position, and no groups to start anew. */
export function checkFromBeginning(given: object, broker: string): void {
  if ((Object(given).fromBeginning ?? true) === true) return;
  throw new TypeError(`fromBeginning is for Kafka: ${broker} can't skip ahead`);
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
export function seal(topic: string, message: Outgoing): Envelope {
  checkName("topic", topic);
  checkOptions("send", message, OUTGOING);
  const { id, body, key, properties } = message;
  const headers = message.headers ?? {};
  if (typeof (id ?? "") === "object") throw wrong("id", "text", id);
  if (Symbol.iterator in Object(headers) || typeof headers !== "object") {
    throw wrong("headers", "a plain object", headers);
  }
  return {
    id: String(id ?? "") || crypto.randomUUID(),
    body: body === null ? null : bytesOf("body", body),
    key: key == null ? undefined : bytesOf("key", key),
    headers,
    properties,
  };
}

function bytesOf(name: string, value: string | Uint8Array): Uint8Array {
  if (typeof value === "string") return new TextEncoder().encode(value);
  if (value instanceof Uint8Array) return value;
  throw new TypeError(`${name} must be text or bytes: got ${kindOf(value)}`);
}

/** Not the value, which may be a body or hold a password. */
function kindOf(value: unknown): string {
  if (Array.isArray(value)) return "a list";
  return value == null ? `${value}` : `a value of type ${typeof value}`;
}
