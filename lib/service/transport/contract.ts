// SPDX-License-Identifier: MIT

// What every transport offers, and the names that they share.

import type { Envelope } from "../envelope.ts";
import type { DeadLetter } from "../our-headers.ts";
import type { PumpOptions, Result } from "../pump.ts";
import type { Log } from "../report.ts";

export { MAX_DELAY } from "../actions.ts";

/**
 * A connection to a broker. `Name` is how that broker names a subscription, and
 * `Header` is the type of a sender's header in a letter.
 */
export interface Transport<Name = { topic: string }, Header = unknown>
  extends Sender, AsyncDisposable {
  /** RabbitMQ: like `send`, but it rejects if no queue took the message. */
  publish(
    exchange: string,
    routingKey: string,
    message: Outgoing,
  ): Promise<string>;
  /** Handles messages until the subscription's signal aborts, or `close`. */
  receive<T>(subscription: Name & Subscription<T>): Promise<void>;
  deadLetters(of: Name & Running & Delays & Progress): DeadLetters<Header>;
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
  /** Hears what a filter has found so far. The call then reads past its limit. */
  onMatches?: (matches: Matches) => void;
}

export interface Matches {
  matched: number;
  /** How many letters the call has looked at. */
  total: number;
  /** The ids that were asked for, and that no match has had. */
  missing: Set<string>;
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

/** A letter must meet every filter that is given. */
export interface Only<Header = unknown> {
  id?: string | readonly string[];
  /** When it became a letter: a Date, ISO 8601, or an age such as "90m". */
  since?: Date | string;
  until?: Date | string;
  where?: (letter: DeadLetter<Header>) => unknown;
  /** At most this many. */
  limit?: number;
}

export interface Replay<Header = unknown> extends Only<Header> {
  /** At most this many letters a second. */
  rate?: number;
  /** With one id: what to send in place of that letter's body. */
  body?: string | Uint8Array;
}

export interface DeadLetters<Header = unknown> {
  /** The numbers for an alert. It works beside any other call. */
  counts(): Promise<Counts & { letters: number }>;
  /** The backlog, what waits for a retry, and why the letters are there. */
  status(only?: Only<Header>): Promise<Status>;
  /** The letters that are there now. It removes nothing. */
  list(only?: Only<Header>): Promise<DeadLetter<Header>[]>;
  /** Shows every letter, then follows new ones. It removes nothing. */
  watch(
    show: (letter: DeadLetter<Header>) => void,
    only?: Only<Header>,
  ): Promise<void>;
  /** Sends back what is there now. Resolves with the count. */
  replay(only?: Replay<Header>): Promise<number>;
  /** Discards what is there now. Resolves with the count. */
  purge(only?: Only<Header>): Promise<number>;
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
