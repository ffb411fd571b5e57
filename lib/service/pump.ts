// SPDX-License-Identifier: MIT

// The package's layer around the samples' pump. That pump still decides, copies
// and acks. This wraps its parser, its handler and its delivery, to add whole
// envelopes, clones, any delay, a stack in each letter and a report.

import * as plain from "../pump.ts";
import { actionOf, type Handler } from "./actions.ts";
import { type Arrival, clone, type Envelope } from "./envelope.ts";
import { errorDetail, errorText, isAbort, type Log } from "./report.ts";
import { watchIfSlow } from "./slow.ts";

export {
  AckAction,
  ackOnError,
  Action,
  actionOf,
  DeferMessageAction,
  deferMessageOnError,
  DontAckAction,
  dontAckOnError,
  RejectMessageAction,
  rejectMessageOnError,
} from "./actions.ts";
export type { Handler, Message, Wrapper } from "./actions.ts";
export type { Envelope, Log };

/** What each outcome means on a broker. A copy resolves once confirmed. */
export interface Delivery extends Arrival {
  ack(): void;
  dontAck(): unknown;
  copyToDlq: (copy: Envelope) => Promise<void>;
  copyToWaitQueue?: (copy: Envelope, delay: number) => Promise<void>;
}

export interface PumpOptions<T> {
  topic: string;
  parse: (body: Uint8Array, envelope: Envelope) => T | Promise<T>;
  /** Kafka: gives the handler's body for a record that has no value. */
  tombstone?: (envelope: Envelope) => T | Promise<T>;
  handler: Handler<T>;
  /** In ms. Its length is the retry limit. */
  delays?: readonly number[];
  /** From the delay that was asked for to one that has a wait queue. */
  roundUp?: (delay: number) => number;
  log: Log;
  /** For the handler. If that fails by its abort, the message is not acked. */
  signal?: AbortSignal;
  /** Aborts as a stop begins, which may cut short a parser or a handler. */
  stopping?: AbortSignal;
}

export interface Result {
  outcome: "handled" | "rejected" | "deferred" | "not acked" | "dropped";
  reason?: "DeliveryError" | "RetriesExhausted" | "Unacceptable";
  error?: unknown;
}

const NEVER: AbortSignal = new AbortController().signal;

/** Gives one delivery to the handler, and settles it as the handler says. */
export async function pump<T>(
  delivery: Delivery,
  options: PumpOptions<T>,
): Promise<Result> {
  const run = new Run(delivery, options);
  const finished = watchIfSlow(delivery.envelope.id, options.log);
  try {
    await plain.pump(run.plainDelivery(), run.plainOptions);
    return run.result;
  } catch (error) {
    throw error === ORDINARY ? run.result.error : error;
  } finally {
    finished();
  }
}

/** Stands for any error that is no action. We put the real one into words. */
const ORDINARY = new Error("not an action");

/** One delivery as the plain pump sees it, and what has become of it. */
class Run<T> {
  readonly plainOptions: plain.PumpOptions<T>;
  result: Result = { outcome: "handled" };
  readonly #delivery: Delivery;
  readonly #options: PumpOptions<T>;
  /** The parser's and the handler's own, so that they can't change a copy. */
  readonly #envelope: Envelope;
  #unwrapped = false;

  constructor(delivery: Delivery, options: PumpOptions<T>) {
    this.#delivery = delivery;
    this.#options = options;
    this.#envelope = clone(delivery.envelope);
    this.plainOptions = {
      topic: options.topic,
      delays: options.delays,
      parse: () => this.#parse(),
      handler: (message) => this.#handle(message),
      log: this,
    };
  }

  /** It has only our count. The body and the headers join a copy later. */
  plainDelivery(): plain.Delivery {
    const delivery = this.#delivery;
    const { envelope, handledCount, redeliveries } = delivery;
    return {
      id: envelope.id,
      body: null,
      headers: {
        OriginalTopic: this.#options.topic,
        HandledCount: handledCount,
      },
      redeliveries,
      ack: () => delivery.ack(),
      dontAck: () => {
        this.result = { outcome: "not acked", error: this.result.error };
        return delivery.dontAck();
      },
      copyToDlq: (added) => this.#reject(added),
      copyToWaitQueue: delivery.copyToWaitQueue &&
        ((added, ms) => this.#defer(added, ms)),
    };
  }

  warn(line: string): void {
    const { log } = this.#options;
    if (this.#unwrapped) return log.error(stoppingAt(this.#delivery.envelope));
    // A parser's action is meant to be read, unlike its other errors.
    const { reason, error } = this.result;
    const unsaid = reason === "Unacceptable" && actionOf(error);
    log.warn(unsaid ? `${line}: ${errorText(error)}` : line);
  }

  async #parse(): Promise<T> {
    const { parse, tombstone, signal, stopping } = this.#options;
    const { body } = this.#delivery.envelope;
    try {
      if (body) return await parse(clone(body), this.#envelope);
      if (tombstone) return await tombstone(this.#envelope);
      throw new Error("the body is null (a tombstone)");
    } catch (error) {
      // A stop may have closed what the parser needs. The next run can tell.
      const unsure = signal?.aborted || stopping?.aborted;
      throw this.#note(unsure ? cutShort(error) : error);
    }
  }

  async #handle({ id, body, attempt }: plain.Message<T>): Promise<void> {
    const { topic, handler, signal = NEVER, stopping } = this.#options;
    const deferrals = this.#delivery.handledCount;
    const envelope = this.#envelope;
    try {
      await handler({ id, topic, body, attempt, deferrals, envelope, signal });
    } catch (thrown) {
      const aborted = isAbort(thrown, signal) || isAbort(thrown, stopping);
      const error = aborted ? cutShort(thrown) : thrown;
      this.#unwrapped = !actionOf(error);
      throw this.#note(error);
    }
  }

  /** Notes what was thrown, and gives what the plain pump is to obey. */
  #note(error: unknown): unknown {
    const action = actionOf(error);
    this.result = { outcome: action === "ack" ? "dropped" : "handled", error };
    if (!action) return ORDINARY;
    const { delay, message } = error as plain.DeferMessageAction;
    if (action !== "defer" || delay === undefined) return error;
    // For this one delivery, every step of `delays` is the wait that serves it.
    const ms = waitFor(delay, this.#options);
    this.plainOptions.delays = this.#options.delays?.map(() => ms);
    return new plain.DeferMessageAction(message);
  }

  #reject(added: plain.Headers): Promise<void> {
    const { error } = this.result;
    const reason = added.RejectionReason as Result["reason"];
    this.result = { outcome: "rejected", reason, error };
    added.RejectionMessage = errorText(error);
    added.RejectionError = errorDetail(error);
    return this.#copy(added, (copy) => this.#delivery.copyToDlq(copy));
  }

  #defer(added: plain.Headers, ms: number): Promise<void> {
    this.result.outcome = "deferred";
    return this.#copy(
      added,
      (copy) => this.#delivery.copyToWaitQueue!(copy, ms),
    );
  }

  async #copy(
    added: plain.Headers,
    store: Delivery["copyToDlq"],
  ): Promise<void> {
    const { envelope, origin } = this.#delivery;
    const headers = { ...envelope.headers, ...added, ...origin };
    try {
      await store({ ...envelope, headers });
    } catch (refusal) {
      this.result = { outcome: "not acked", error: refusal };
      throw refusal;
    }
  }
}

/** With no `roundUp`, the shortest of the delays that is long enough. */
function waitFor<T>(asked: number, options: PumpOptions<T>): number {
  if (options.roundUp) return options.roundUp(asked);
  const long = options.delays?.filter((ms) => ms >= asked) ?? [];
  return long.length > 0 ? Math.min(...long) : asked;
}

/** Whatever its wrapper says, the message itself has done nothing wrong. */
const cutShort = (cause: unknown): Error =>
  new plain.DontAckAction("it was cut short by a stop or a handover", {
    cause,
  });

const stoppingAt = ({ id }: Envelope): string =>
  `stopping at ${id}, which stays on the broker. To go on after an error, ` +
  "wrap the handler in rejectMessageOnError, deferMessageOnError, " +
  "dontAckOnError or ackOnError";
