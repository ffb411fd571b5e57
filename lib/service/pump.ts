// SPDX-License-Identifier: MIT

// A handler says what becomes of a message by how it exits. It returns, and the
// message is acknowledged; or it throws one of three actions.

import { type Arrival, clone, type Envelope } from "./envelope.ts";
import { delayIn, errorDetail, errorText, watchIfSlow } from "./report.ts";
import type { Log } from "./report.ts";

export type { Envelope, Log };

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
  constructor(text?: string, options: ErrorOptions & { delay?: number } = {}) {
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

/** Gives one delivery to the handler, and settles it as the handler says. */
export async function pump<T>(
  delivery: Delivery,
  options: PumpOptions<T>,
): Promise<Result> {
  const { topic, parse, handler, log, signal = AbortSignal.any([]) } = options;
  const { id, body: bytes } = delivery.envelope;
  const attempt = delivery.handledCount + delivery.redeliveries + 1;
  const finished = watchIfSlow(id, log);
  let parsed = false;
  try {
    if (!bytes) throw new Error("the body is null (a tombstone)");
    // Both get clones, so that a copy is what the broker delivered.
    const body = await parse(clone(bytes));
    parsed = true;
    const envelope = clone(delivery.envelope);
    await handler({ id, topic, body, attempt, envelope, signal });
  } catch (error) {
    return act(error, parsed, delivery, options);
  } finally {
    finished();
  }
  delivery.ack();
  return { outcome: "handled" };
}

/** Carries out what the handler, or the parser, has thrown. */
function act<T>(
  error: unknown,
  parsed: boolean,
  delivery: Delivery,
  { topic, delays = [], roundUp, log }: PumpOptions<T>,
): Result | Promise<Result> {
  const { envelope, envelope: { id }, handledCount, origin } = delivery;
  const [action, why] = [actionOf(error), errorText(error)];

  if (action === "defer") {
    if (handledCount >= delays.length) return reject("RetriesExhausted");
    const { delay = delays[handledCount] } = error as DeferMessageAction;
    // Take the shortest wait queue that is long enough.
    const long = delays.filter((ms) => ms >= delay);
    const ms = roundUp?.(delay) ?? (long.length ? Math.min(...long) : delay);
    const store = (copy: Envelope) => delivery.copyToWaitQueue!(copy, ms);
    const line = `deferred ${id} for ${ms} ms: ${why}`;
    return move(store, { outcome: "deferred", error }, line);
  }
  if (action === "don't ack") return dontAck(error, why);
  if (action === "ack") {
    log.warn(`dropped ${id}: ${why}`);
    delivery.ack();
    return { outcome: "dropped", error };
  }
  if (!parsed) return reject("Unacceptable"); // No retry can mend a body.
  if (action === "reject") return reject("DeliveryError");

  // Nobody has said what should happen, and any guess could lose the message.
  log.error(
    `stopping at ${id}, which stays on the broker. To go on after an error, ` +
      "wrap the handler in rejectMessageOnError, deferMessageOnError, " +
      "dontAckOnError or ackOnError",
  );
  throw error;

  function reject(reason: Result["reason"]): Promise<Result> {
    // A parser's own error may quote the body, which we never log.
    const line = `rejected ${id}: ${reason}${action ? `: ${why}` : ""}`;
    const result: Result = { outcome: "rejected", reason, error };
    return move(delivery.copyToDlq, result, line, {
      RejectionReason: reason,
      RejectionMessage: why,
      RejectionError: errorDetail(error),
      RejectionTimestamp: new Date().toISOString(),
    });
  }

  async function dontAck(error: unknown, why: string): Promise<Result> {
    log.warn(`not acked ${id}: ${why}`);
    await delivery.dontAck();
    return { outcome: "not acked", error };
  }

  // Copy first, ack second: a crash in between repeats the message, where the
  // other order would lose it.
  async function move(
    store: Delivery["copyToDlq"],
    result: Result,
    line: string,
    added?: Envelope["headers"],
  ): Promise<Result> {
    const ours = { OriginalTopic: topic, HandledCount: handledCount + 1 };
    const headers = { ...envelope.headers, ...added, ...ours, ...origin };
    try {
      await store({ ...envelope, headers });
    } catch (refusal) {
      return dontAck(refusal, `its copy was not stored: ${errorText(refusal)}`);
    }
    log.warn(line);
    delivery.ack();
    return result;
  }
}

type Kind = "reject" | "defer" | "don't ack" | "ack";
export type Handler<T> = (message: Message<T>) => unknown;
export type Wrapper = <T>(handler: Handler<T>) => Handler<T>;

export interface Message<T> {
  id: string;
  topic: string;
  body: T;
  attempt: number; // It starts at 1.
  envelope: Envelope;
  signal: AbortSignal; // It aborts when the receiver is stopping.
}

/** What each outcome means on a broker. A copy resolves once confirmed. */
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
