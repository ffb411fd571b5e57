// SPDX-License-Identifier: MIT

// What every transport offers, and the names that they share.

import type { Envelope, Log, PumpOptions, Result } from "../pump.ts";

/** A connection to a broker. `Name` is how that broker names a subscription. */
export interface Transport<Name = { topic: string }>
  extends Sender, AsyncDisposable {
  /** Handles messages until the subscription's signal aborts. */
  receive<T>(subscription: Name & Subscription<T>): Promise<void>;
  deadLetters(of: Name & Running): DeadLetters;
  close(): Promise<void>;
}

export interface Sender {
  /** Resolves, with the message's id, once the broker has confirmed it. */
  send(topic: string, message: Outgoing): Promise<string>;
  /**
   * Stores a message from `source` in `topic`, as durably, whatever its size.
   */
  sendCopy(topic: string, copy: Envelope, source: string): Promise<void>;
}

export interface Outgoing
  extends Partial<Pick<Envelope, "id" | "headers" | "properties">> {
  body: string | Uint8Array | null;
  /** Picks the partition on Kafka. RabbitMQ has no keys. */
  key?: string | Uint8Array;
}

export interface Running {
  /** Default: the console. */
  log?: Log;
  /** Abort it to stop, after the messages in hand. */
  signal?: AbortSignal;
}

export interface Subscription<T>
  extends Running, Pick<PumpOptions<T>, "topic" | "parse" | "handler"> {
  /** The wait before each retry, in ms. Default: 10, 20 and 30 s. */
  delays?: readonly number[];
  /** The wait before a message that was not acked comes again. Default: 1 s. */
  pause?: number;
  /** How many handlers may run at once. Default: 1. */
  concurrency?: number;
  /** Called once for each delivery, after it has been settled. */
  onOutcome?: (outcome: Outcome) => unknown;
}

export interface Outcome extends Result {
  id: string;
  /** From the start of parsing until it was settled. */
  ms: number;
}

export interface Only {
  id?: string;
  where?: (letter: Envelope) => unknown;
}

export interface DeadLetters {
  /** The letters that are there now. It removes nothing. */
  list(only?: Only): Promise<Envelope[]>;
  /** Shows every letter, then follows new ones. It removes nothing. */
  watch(show: (letter: Envelope) => void): Promise<void>;
  /** Sends back what is there now. Resolves with the count. */
  replay(only?: Only): Promise<number>;
  /** Discards what is there now. Resolves with the count. */
  purge(only?: Only): Promise<number>;
}

export const DEFAULT_DELAYS: readonly number[] = [10_000, 20_000, 30_000];

/** The longest timer that JavaScript and RabbitMQ can both set: 24.8 days. */
export const MAX_DELAY = 2 ** 31 - 1;

export const dlqOf = (name: string): string => `${name}.dlq`;
export const waitQueueOf = (name: string, delay: number): string =>
  `${name}.retry.${delay}`;
