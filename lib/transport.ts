// SPDX-License-Identifier: MIT

// What every transport offers, and the defaults and names that they share.

import {
  type Envelope,
  errorText,
  type Log,
  type PumpOptions,
} from "./pump.ts";
import { asText, plainLog } from "./text.ts";

/** A connection to a broker. `Name` is how that broker names a subscription. */
export interface Transport<Name = { topic: string }>
  extends Sender, AsyncDisposable {
  /**
   * Handles messages, one at a time, until the subscription's signal aborts.
   */
  receive<T>(subscription: Name & Subscription<T>): Promise<void>;
  deadLetters(of: Name & Running): DeadLetters;
  close(): Promise<void>;
}

export interface Sender {
  /** Resolves, with the message's id, once the broker has confirmed it. */
  send(topic: string, message: Outgoing): Promise<string>;
}

export interface Outgoing extends Partial<Omit<Envelope, "body" | "key">> {
  body: string | Uint8Array | null;
  /** Picks the partition on Kafka. RabbitMQ has no keys. */
  key?: string | Uint8Array;
  /** Marks a copy of a message from this topic, for which room is made. */
  copyOf?: string;
}

export interface Running {
  /** Default: the console. */
  log?: Log;
  /** Abort it to stop, after the message in hand. */
  signal?: AbortSignal;
}

export interface Subscription<T>
  extends Running, Pick<PumpOptions<T>, "topic" | "parse" | "handler"> {
  /**
   * The wait before each retry of a deferred message. Default: 10, 20, 30 s.
   */
  delays?: readonly number[];
  /** The wait before a message that was not acked comes again. Default: 1 s. */
  pause?: number;
}

export interface DeadLetters {
  /** Shows every letter, then follows new ones. It removes nothing. */
  watch(show: (letter: Envelope) => void): Promise<void>;
  /** Sends back what is there now, or just `id`. Resolves with the count. */
  replay(only?: { id?: string }): Promise<number>;
  /** Discards what is there now, or just `id`. Resolves with the count. */
  purge(only?: { id?: string }): Promise<number>;
}

/** The broker did not answer, as opposed to answering "no". */
export class UnreachableError extends Error {}

export function connectError(
  broker: string,
  cause: unknown,
  refusal: string | undefined,
): Error {
  if (refusal) return new Error(`${broker}: ${refusal}`, { cause });
  const text = `can't reach ${broker}: ${errorText(cause)}`;
  return new UnreachableError(text, { cause });
}

export const DEFAULT_DELAYS: readonly number[] = [10_000, 20_000, 30_000];

/** The longest timer that JavaScript and RabbitMQ can both set: 24.8 days. */
export const MAX_DELAY = 2 ** 31 - 1;

export const dlqOf = (name: string): string => `${name}.dlq`;
export const waitQueueOf = (name: string, delay: number): string =>
  `${name}.retry.${delay}`;

/** Fills in the defaults, and refuses a mistake before a message meets it. */
export function checked<T>(given: Subscription<T>): Required<Subscription<T>> {
  const { topic, parse, handler } = given;
  const { delays = DEFAULT_DELAYS, pause = 1000 } = given;
  checkFunctions({ parse, handler });
  for (const delay of delays) checkWhole("each of delays", delay);
  checkWhole("pause", pause);
  checkTopic(topic);
  return { topic, parse, handler, delays, pause, ...running(given) };
}

export function running(given: Running): Required<Running> {
  const { log = console, signal = new AbortController().signal } = given;
  return { log: plainLog(log), signal };
}

export function checkFunctions(options: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(options)) {
    if (typeof value === "function") continue;
    throw new TypeError(`${name} must be a function: got ${value}`);
  }
}

export function checkTopic(topic: string): void {
  if (typeof topic === "string" && topic !== "") return;
  throw new TypeError(`topic must be a name: got ${JSON.stringify(topic)}`);
}

export function checkWhole(
  name: string,
  value: number,
  min = 0,
  max: number = MAX_DELAY,
): void {
  if (Number.isInteger(value) && value >= min && value <= max) return;
  throw new RangeError(
    `${name} must be a whole number from ${min} to ${max}: got ${value}`,
  );
}

/** Gives an outgoing message its id, and turns its text into bytes. */
export function seal(message: Outgoing): Envelope {
  const { id, body, key, headers = {}, properties } = message;
  return {
    id: id || crypto.randomUUID(),
    body: body === null ? null : bytesOf("body", body),
    key: key == null ? undefined : bytesOf("key", key),
    headers,
    properties,
  };
}

function bytesOf(name: string, value: string | Uint8Array): Uint8Array {
  if (typeof value === "string") return new TextEncoder().encode(value);
  if (value instanceof Uint8Array) return value;
  throw new TypeError(`${name} must be text or bytes: got ${typeof value}`);
}

/** Reads one of our counters. Anyone can write a header, so nonsense is 0. */
export function countIn({ headers }: Envelope, name: string): number {
  if (headers[name] === undefined) return 0;
  const text = asText(headers[name]);
  return /^\d{1,9}$/.test(text) ? Number(text) : 0;
}
