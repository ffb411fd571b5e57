// SPDX-License-Identifier: MIT

// A handler says what becomes of a message by how it exits. It returns, and the
// message is acknowledged; or it throws one of three actions.

import { clone, delayIn, errorDetail, errorText } from "./values.ts";

export class Action extends Error {
  override name: string = this.constructor.name;
  /** We go by this, since instanceof fails if the module is loaded twice. */
  readonly pumpAction?: Kind;
}
/** It will never work: move the message to the dead-letter queue (DLQ). */
export class RejectMessageAction extends Action {
  override readonly pumpAction: Kind = "reject";
}
/** It may work later: bring the message back, after `delay` ms if given. */
export class DeferMessageAction extends Action {
  override readonly pumpAction: Kind = "defer";
  readonly delay?: number;
  constructor(text?: string, options?: ErrorOptions & { delay?: number }) {
    super(text, options);
    this.delay = delayIn(text, options);
  }
}
/** Nothing may pass it: leave the message for the broker to deliver again. */
export class DontAckAction extends Action {
  override readonly pumpAction: Kind = "don't ack";
}
/** Drop the message. This loses it, so it happens only when you ask. */
export class AckAction extends Action {
  override readonly pumpAction: Kind = "ack";
}

export const actionOf = (error: unknown): Kind | undefined =>
  error instanceof Error ? (error as Action).pumpAction : undefined;

// A wrapper turns any ordinary error into its action.
export const rejectMessageOnError: Wrapper = onError(RejectMessageAction);
export const deferMessageOnError: Wrapper = onError(DeferMessageAction);
export const dontAckOnError: Wrapper = onError(DontAckAction);
export const ackOnError: Wrapper = onError(AckAction);

function onError(Chosen: typeof Action): Wrapper {
  return (handler) => async (message) => {
    try {
      await handler(message);
    } catch (error) {
      if (actionOf(error)) throw error; // The handler has chosen.
      throw new Chosen(errorText(error), { cause: error });
    }
  };
}

const NEVER = new AbortController().signal;

/** Gives one delivery to the handler, and settles it as the handler says. */
export async function pump<T>(
  delivery: Delivery,
  options: PumpOptions<T>,
): Promise<Result> {
  const { topic, parse, handler, delays = [], log, signal = NEVER } = options;
  const { envelope, handledCount, redeliveries, origin } = delivery;
  const { id } = envelope;
  const attempt = handledCount + redeliveries + 1;
  const slow = setInterval(() => log.warn(`still handling ${id}`), 30_000);
  let parsed = false;
  try {
    if (!envelope.body) throw new Error("the body is null (a tombstone)");
    // Both get clones, so that a copy is what the broker delivered.
    const body = await parse(clone(envelope.body));
    parsed = true;
    const own = clone(envelope);
    await handler({ id, topic, body, attempt, envelope: own, signal });
  } catch (error) {
    const action = actionOf(error);
    if (action === "defer") return defer(error as DeferMessageAction);
    if (action === "don't ack") return dontAck(error);
    if (action === "ack") return drop(error);
    if (!parsed) return reject("Unacceptable", error); // No retry can mend it.
    if (action === "reject") return reject("DeliveryError", error);
    // Nobody has said what should happen, and any guess could lose the message.
    log.error(
      `stopping at ${id}, which stays on the broker. To go on after an error, ` +
        "wrap the handler in rejectMessageOnError, deferMessageOnError, " +
        "dontAckOnError or ackOnError",
    );
    throw error;
  } finally {
    clearInterval(slow);
  }
  delivery.ack();
  return { outcome: "handled" };

  function reject(reason: Result["reason"], error: unknown): Promise<Result> {
    // A parser's error may quote the body, which we never log.
    const why = actionOf(error) ? `${reason}: ${errorText(error)}` : reason;
    const result = { outcome: "rejected", reason, error } as const;
    return move(delivery.copyToDlq, result, `rejected ${id}: ${why}`, {
      RejectionReason: reason,
      RejectionMessage: errorText(error),
      RejectionError: errorDetail(error),
      RejectionTimestamp: new Date().toISOString(),
    });
  }

  function defer(error: DeferMessageAction): Promise<Result> {
    if (handledCount >= delays.length) return reject("RetriesExhausted", error);
    const asked = error.delay ?? delays[handledCount];
    const delay = options.roundUp?.(asked) ?? asked;
    const store = (copy: Envelope) => delivery.copyToWaitQueue!(copy, delay);
    const line = `deferred ${id} for ${delay} ms: ${errorText(error)}`;
    return move(store, { outcome: "deferred", error }, line);
  }

  async function dontAck(error: unknown, why = ""): Promise<Result> {
    log.warn(`not acked ${id}: ${why}${errorText(error)}`);
    await delivery.dontAck();
    return { outcome: "not acked", error };
  }

  function drop(error: unknown): Result {
    log.warn(`dropped ${id}: ${errorText(error)}`);
    delivery.ack();
    return { outcome: "dropped", error };
  }

  // Copy first, ack second: a crash in between repeats the message, where the
  // other order would lose it.
  async function move(
    store: (copy: Envelope) => Promise<void>,
    result: Result,
    line: string,
    added?: Envelope["headers"],
  ): Promise<Result> {
    const ours = { OriginalTopic: topic, HandledCount: handledCount + 1 };
    const headers = { ...envelope.headers, ...added, ...ours, ...origin };
    try {
      await store({ ...envelope, headers });
    } catch (error) {
      return dontAck(error, "its copy was not stored: ");
    }
    log.warn(line);
    delivery.ack();
    return result;
  }
}

type Kind = "reject" | "defer" | "don't ack" | "ack";
export type Handler<T> = (message: Message<T>) => unknown;
export type Wrapper = <T>(handler: Handler<T>) => Handler<T>;
export type Log = Record<"info" | "warn" | "error", (line: string) => void>;

export interface Message<T> {
  id: string;
  topic: string;
  body: T;
  attempt: number; // It starts at 1.
  envelope: Envelope;
  signal: AbortSignal; // It aborts when the receiver is stopping.
}

/** A message as the broker stores it. The manual explains each field. */
export interface Envelope {
  id: string;
  body: Uint8Array | null;
  headers: Record<string, unknown>;
  key?: Uint8Array; // Kafka has these two…
  timestamp?: number;
  exchange?: string; // …and RabbitMQ has the rest.
  routingKey?: string;
  deliveries?: number;
  properties?: Record<string, unknown>;
  typedHeaders?: Record<string, unknown>;
}

export interface Arrival {
  envelope: Envelope;
  handledCount: number; // How often it was deferred.
  redeliveries: number; // How often it was not acked since then.
  origin?: Envelope["headers"]; // For a copy: where it was first published.
}

/** What each outcome means on a broker. A copy resolves once it is confirmed. */
export interface Delivery extends Arrival {
  ack(): void;
  dontAck(): unknown;
  copyToDlq: (copy: Envelope) => Promise<void>;
  copyToWaitQueue?: (copy: Envelope, delay: number) => Promise<void>;
}

export interface PumpOptions<T> {
  topic: string;
  parse: (body: Uint8Array) => T | Promise<T>;
  handler: Handler<T>;
  delays?: readonly number[]; // In ms. Its length is the retry limit.
  roundUp?: (delay: number) => number; // To one that has a wait queue.
  log: Log;
  signal?: AbortSignal;
}

export interface Result {
  outcome: "handled" | "rejected" | "deferred" | "not acked" | "dropped";
  reason?: "DeliveryError" | "RetriesExhausted" | "Unacceptable";
  error?: unknown;
}
