// SPDX-License-Identifier: MIT

// The loop that obeys an action in a service. Beyond the samples' own, it has
// whole envelopes, any delay, a stack in each letter and a result to report.

import {
  actionOf,
  checkDefer,
  type DeferMessageAction,
  DontAckAction,
  type Handler,
  throwIfAction,
} from "./actions.ts";
import type { Arrival, Envelope } from "./envelope.ts";
import { forCaller } from "./our-headers.ts";
import {
  errorDetail,
  errorText,
  isAbort,
  type Log,
  onTopic,
  textOf,
} from "./report.ts";
import { watchIfSlow } from "./slow.ts";

/**
 * What each outcome means on a broker. A copy resolves once confirmed. There is
 * no call for a don't-ack: the message stays in its lane, which runs it again.
 */
export interface Delivery extends Arrival {
  ack(): void;
  copyToDlq: (copy: Envelope) => Promise<void>;
  copyToWaitQueue: (copy: Envelope, delay: number) => Promise<void>;
}

export interface PumpOptions<T> {
  topic: string;
  parse: (body: Uint8Array, envelope: Envelope) => T | Promise<T>;
  /** Kafka: gives the handler's body for a record that has no value. */
  tombstone?: (envelope: Envelope) => T | Promise<T>;
  handler: Handler<T>;
  concurrency?: number;
  /** In ms. Its length is the retry limit. */
  delays: readonly number[];
  /** From the delay that was asked for to one that has a wait queue. */
  roundUp: (delay: number) => number;
  log: Log;
  /** Takes what there is to say of an outcome. */
  report: (outcome: Result["outcome"], text: string) => void;
  /** For the handler. If that fails by its abort, the message is not acked. */
  signal: AbortSignal;
  /** Aborts as a stop begins, which may cut short a parser or a handler. */
  stopping: AbortSignal;
}

type Reason = "DeliveryError" | "RetriesExhausted" | "Unacceptable";

export interface Result {
  outcome:
    | "handled"
    | "rejected"
    | "deferred"
    | "not acked"
    | "dropped"
    | "parked";
  reason?: Reason;
  error?: unknown;
}

const CUT_SHORT = "it was cut short by a stop or a handover";

/** Gives one delivery to the handler, and settles it as the handler says. */
export async function pump<T>(
  delivery: Delivery,
  options: PumpOptions<T>,
): Promise<Result> {
  const { topic, handler, concurrency, signal, stopping, log } = options;
  const { envelope: { id }, handledCount: deferrals } = delivery;
  const attempt = 1 + deferrals + delivery.redeliveries;
  const finished = watchIfSlow(id, log);
  try {
    let body: T;
    try {
      body = await parsed(delivery.envelope, options);
      throwIfAction(body);
    } catch (error) {
      const settling = new Settling(delivery, options, error);
      // A stop may have closed what the parser needs. The next run can tell.
      if (signal.aborted || stopping.aborted) return settling.cutShort();
      return await settling.obey(actionOf(error) ?? "reject", "Unacceptable");
    }

    try {
      const envelope = forCaller(delivery.envelope);
      const message = {
        id,
        topic,
        body,
        attempt,
        deferrals,
        envelope,
        signal,
        concurrency,
      };
      throwIfAction(await handler(message));
    } catch (error) {
      const settling = new Settling(delivery, options, error);
      const aborted = isAbort(error, signal) || isAbort(error, stopping);
      // A message that was parked is stored, and must not come again.
      if (aborted && actionOf(error) !== "park") return settling.cutShort();
      return await settling.obey(actionOf(error), "DeliveryError");
    }
    delivery.ack();
    return { outcome: "handled" };
  } finally {
    finished();
  }
}

function parsed<T>(
  delivered: Envelope,
  { parse, tombstone }: PumpOptions<T>,
): T | Promise<T> {
  const envelope = forCaller(delivered);
  if (envelope.body) return parse(envelope.body, envelope);
  if (tombstone) return tombstone(envelope);
  throw new Error("the body is null (a tombstone)");
}

/** What becomes of a delivery whose parser or handler has thrown. */
class Settling<T> {
  readonly #delivery: Delivery;
  readonly #options: PumpOptions<T>;
  readonly #error: unknown;
  readonly #id: string;

  constructor(delivery: Delivery, options: PumpOptions<T>, error: unknown) {
    this.#delivery = delivery;
    this.#options = options;
    this.#error = error;
    this.#id = delivery.envelope.id;
  }

  obey(action: string | undefined, reason: Reason): Promise<Result> | Result {
    const error = this.#error;
    switch (action) {
      case "reject":
        return this.#reject(reason);
      case "defer":
        return this.#defer((error as DeferMessageAction).delay);
      case "don't ack":
        return this.#dontAck(error, textOf(error));
      case "ack":
        this.#options.report(
          "dropped",
          `dropped ${this.#id}: ${this.#said(reason)}`,
        );
        this.#delivery.ack();
        return { outcome: "dropped", error };
      case "park": // inOrder has stored it, and has logged that.
        this.#delivery.ack();
        return { outcome: "parked", error };
      default: // Nobody has chosen, and any guess could lose the message.
        this.#options.log.error(
          onTopic(unwrapped(this.#id), this.#options.topic),
        );
        throw error;
    }
  }

  /** Whatever its wrapper says, the message itself has done nothing wrong. */
  cutShort(): Result {
    const error = new DontAckAction(CUT_SHORT, { cause: this.#error });
    return this.#dontAck(error, CUT_SHORT);
  }

  #reject(reason: Reason): Promise<Result> {
    const error = this.#error;
    const copy = this.#copy({
      RejectionReason: reason,
      RejectionMessage: textOf(error),
      RejectionTimestamp: new Date().toISOString(),
      RejectionError: errorDetail(error),
    });
    const said = this.#said(reason);
    return this.#copyThenAck(
      () => this.#delivery.copyToDlq(copy),
      { outcome: "rejected", reason, error },
      `rejected ${this.#id}: ${reason}${said && `: ${said}`}`,
    );
  }

  #defer(asked: number | undefined): Promise<Result> {
    const delivery = this.#delivery;
    const { delays, roundUp } = this.#options;
    const deferrals = delivery.handledCount;
    // The samples' class has checked nothing, and a handler may use that one.
    checkDefer(errorText(this.#error), { delay: asked });
    if (deferrals >= delays.length) return this.#reject("RetriesExhausted");
    const ms = asked === undefined ? delays[deferrals] : roundUp(asked);
    return this.#copyThenAck(
      () => delivery.copyToWaitQueue(this.#copy({}), ms),
      { outcome: "deferred", error: this.#error },
      `deferred ${this.#id} for ${ms} ms: ${textOf(this.#error)}`,
    );
  }

  #dontAck(error: unknown, why: string): Result {
    this.#options.report("not acked", `not acked ${this.#id}: ${why}`);
    return { outcome: "not acked", error };
  }

  /** A crash between the two repeats the message, and can't lose it. */
  async #copyThenAck(
    store: () => Promise<void>,
    result: Result,
    text: string,
  ): Promise<Result> {
    try {
      await store();
    } catch (refusal) {
      const why = `its copy was not stored: ${errorText(refusal)}`;
      return this.#dontAck(refusal, why);
    }
    this.#options.report(result.outcome, text);
    this.#delivery.ack();
    return result;
  }

  #copy(added: Envelope["headers"]): Envelope {
    const { envelope, origin, handledCount } = this.#delivery;
    const headers = {
      ...envelope.headers,
      OriginalTopic: this.#options.topic,
      HandledCount: handledCount + 1,
      ...added,
      ...origin,
    };
    return { ...envelope, headers };
  }

  /** For the log. A parser's own error may quote the body, even as a cause. */
  #said(reason: Reason): string {
    if (reason !== "Unacceptable") return textOf(this.#error);
    return actionOf(this.#error) ? errorText(this.#error) : "";
  }
}

const unwrapped = (id: string): string =>
  `stopping at ${id}, which stays on the broker. To go on after an error, ` +
  "wrap the handler in rejectMessageOnError, deferMessageOnError, " +
  "dontAckOnError or ackOnError";
