// SPDX-License-Identifier: MIT

// A handler says what becomes of a message by how it exits. It returns, and the
// message is acknowledged; or it throws one of three actions.

export type Handler<T> = (message: Message<T>) => unknown;
export type Wrapper = <T>(handler: Handler<T>) => Handler<T>;

export class Action extends Error {
  override name: string = this.constructor.name;
}

/** It will never work: move the message to the dead-letter queue (DLQ). */
export class RejectMessageAction extends Action {}
/** It may work later: bring the message back after a delay. */
export class DeferMessageAction extends Action {}
/** Nothing may pass it: leave the message for the broker to deliver again. */
export class DontAckAction extends Action {}
/** Drop the message. This loses it, so it happens only when you ask. */
export class AckAction extends Action {}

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
      if (error instanceof Action) throw error; // The handler has chosen.
      throw new Chosen(errorText(error), { cause: error });
    }
  };
}

/** Gives one delivery to the handler, and settles it as the handler says. */
export async function pump<T>(
  delivery: Delivery,
  { topic, parse, handler, delays, log }: PumpOptions<T>,
): Promise<void> {
  const { envelope, handledCount, redeliveries } = delivery;
  const { id } = envelope;

  let body: T;
  try {
    if (!envelope.body) throw new Error("the body is null (a tombstone)");
    body = await parse(envelope.body);
  } catch (error) {
    return reject("Unacceptable", error); // No retry can mend a body.
  }

  try {
    const attempt = handledCount + redeliveries + 1;
    await handler({ id, topic, body, attempt, envelope });
  } catch (error) {
    if (error instanceof RejectMessageAction) {
      return reject("DeliveryError", error);
    }
    if (error instanceof DeferMessageAction) return defer(error);
    if (error instanceof DontAckAction) return dontAck(errorText(error));
    if (!(error instanceof AckAction)) return stop(error);
    log.warn(`dropped ${id}: ${errorText(error)}`);
  }
  return delivery.ack();

  function reject(reason: string, error: unknown): Promise<void> {
    return move(`rejected ${id}: ${reason}`, delivery.copyToDlq, {
      RejectionReason: reason,
      RejectionMessage: errorText(error),
      RejectionTimestamp: new Date().toISOString(),
    });
  }

  function defer(error: Error): Promise<void> {
    const delay = delays[handledCount];
    if (delay === undefined) return reject("RetriesExhausted", error);
    return move(
      `deferred ${id} for ${delay} ms: ${errorText(error)}`,
      (copy) => delivery.copyToWaitQueue(copy, delay),
    );
  }

  function dontAck(why: string): Promise<void> {
    log.warn(`not acked ${id}: ${why}`);
    return delivery.dontAck();
  }

  // Nobody has said what should happen, and any guess could lose the message.
  function stop(error: unknown): never {
    log.error(
      `stopping at ${id}, which stays on the broker. To go on after an error, ` +
        "wrap the handler in rejectMessageOnError, deferMessageOnError, " +
        "dontAckOnError or ackOnError",
    );
    throw error;
  }

  // Copy first, ack second: a crash in between repeats the message, where the
  // other order would lose it.
  async function move(
    outcome: string,
    store: (copy: Envelope) => Promise<void>,
    added: Record<string, string> = {},
  ): Promise<void> {
    const ours = { OriginalTopic: topic, HandledCount: handledCount + 1 };
    const headers = { ...envelope.headers, ...added, ...ours };
    try {
      await store({ ...envelope, headers });
    } catch (error) {
      return dontAck(`its copy was not stored: ${errorText(error)}`);
    }
    log.warn(outcome);
    return delivery.ack();
  }
}

/** Whatever was thrown, as text that is short enough for a header. */
export function errorText(error: unknown): string {
  try {
    const said = (error as Error | undefined)?.message || error;
    const text = said?.constructor === Object
      ? JSON.stringify(said)
      : String(said);
    return text.length > 1000 ? `${text.slice(0, 1000)}… [cut]` : text;
  } catch {
    return "a value that can't be turned into text";
  }
}

/** What a handler gets. `attempt` starts at 1. */
export interface Message<T> {
  id: string;
  topic: string;
  body: T;
  attempt: number;
  envelope: Envelope;
}

/** A message as the broker stores it. Only RabbitMQ has `properties`. */
export interface Envelope {
  id: string;
  body: Uint8Array | null;
  headers: Record<string, unknown>;
  key?: Uint8Array;
  properties?: Record<string, unknown>;
}

/** What a transport gives the pump. A copy resolves once it is confirmed. */
export interface Delivery {
  envelope: Envelope;
  handledCount: number; // How often it was deferred.
  redeliveries: number; // How often it was not acked since then.
  ack(): void;
  dontAck(): Promise<void>;
  copyToDlq: (copy: Envelope) => Promise<void>;
  copyToWaitQueue: (copy: Envelope, delay: number) => Promise<void>;
}

export interface PumpOptions<T> {
  topic: string;
  parse: (body: Uint8Array) => T | Promise<T>;
  handler: Handler<T>;
  delays: readonly number[]; // In ms. Its length is the retry limit.
  log: Log;
}

export type Log = Record<"info" | "warn" | "error", (line: string) => void>;
