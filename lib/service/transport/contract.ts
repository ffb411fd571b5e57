// SPDX-License-Identifier: MIT

// What every transport offers, and the names that they share.

import type { Envelope, Log, PumpOptions, Result } from "../pump.ts";

export { MAX_DELAY } from "../actions.ts";

/** A connection to a broker. `Name` is how that broker names a subscription. */
export interface Transport<Name = { topic: string }>
  extends Sender, AsyncDisposable {
  /** RabbitMQ: like `send`, but it rejects if no queue took the message. */
  publish(
    exchange: string,
    routingKey: string,
    message: Outgoing,
  ): Promise<string>;
  /** Handles messages until the subscription's signal aborts, or `close`. */
  receive<T>(subscription: Name & Subscription<T>): Promise<void>;
  deadLetters(of: Name & Running & Delays & Progress): DeadLetters;
  /** Stops the receivers, waits for them, and disconnects for good. */
  close(): Promise<void>;
}

export interface Sender {
  /** Resolves, with the message's id, once the broker has confirmed it. */
  send(topic: string, message: Outgoing): Promise<string>;
  /** Stores a message from `source` in `topic`, as durably, at any size. */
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
  /** Abort it to stop, after the handlers that are running. */
  signal?: AbortSignal;
}

export interface Delays {
  /** The wait before each retry, in ms. Default: 10, 20 and 30 s. */
  delays?: readonly number[];
}

export interface Progress {
  /** Called for each letter that a call looks at, with how many that makes. */
  onProgress?: (letters: number) => void;
  /** Called by `status` before it looks at the letters, which may fail. */
  onCounts?: (counts: Counts) => void;
}

export interface Subscription<T>
  extends
    Running,
    Delays,
    Pick<PumpOptions<T>, "topic" | "parse" | "tombstone" | "handler"> {
  /** The wait before a message that was not acked comes again. Default: 1 s. */
  pause?: number;
  /** How many handlers may run at once. Default: 1. */
  concurrency?: number;
  /** How long handlers may run on before their signal aborts. Default: 5 s. */
  grace?: number;
  /** Called once for each delivery, after it has been settled. */
  onOutcome?: (outcome: Outcome) => unknown;
  /** Called at each change, with the error that caused it, if one did. */
  onState?: (state: State, cause?: unknown) => unknown;
}

export type State = "connecting" | "receiving" | "reconnecting" | "stopped";

export interface Outcome extends Result {
  id: string;
  topic: string;
  attempt: number;
  /** From the start of parsing until it was settled. */
  ms: number;
}

export interface Only {
  id?: string;
  where?: (letter: Envelope) => unknown;
  /** At most this many. */
  limit?: number;
}

export interface DeadLetters {
  /** The backlog, what waits for a retry, and why the letters are there. */
  status(only?: Only): Promise<Status>;
  /** The letters that are there now. It removes nothing. */
  list(only?: Only): Promise<Envelope[]>;
  /** Shows every letter, then follows new ones. It removes nothing. */
  watch(show: (letter: Envelope) => void, only?: Only): Promise<void>;
  /** Sends back what is there now. Resolves with the count. */
  replay(only?: Only & { body?: string | Uint8Array }): Promise<number>;
  /** Discards what is there now. Resolves with the count. */
  purge(only?: Only): Promise<number>;
}

/** What a broker can count without reading a letter. */
export interface Counts {
  source: {
    /** What is yet to be settled. RabbitMQ leaves out what receivers hold. */
    backlog: number;
    receivers: number;
  };
  /** The shortest delay first. */
  waiting: Waiting[];
  /** RabbitMQ, given no `delays`: a wait queue may have been missed. */
  delaysGuessed?: true;
  /** The DLQ's length, where the broker knows it. */
  letters?: number;
}

export interface Status extends Counts {
  /** How many letters there are. */
  letters: number;
  /** The largest first. */
  groups: LetterGroup[];
}

export interface Waiting {
  delay: number;
  count: number;
}

export interface LetterGroup {
  reason: string;
  error: string;
  count: number;
  /** When its first and last letters were rejected, in ISO 8601. */
  first?: string;
  last?: string;
}

export const DEFAULT_DELAYS: readonly number[] = [10_000, 20_000, 30_000];

export const dlqOf = (name: string): string => `${name}.dlq`;
export const waitQueueOf = (name: string, delay: number): string =>
  `${name}.retry.${delay}`;
