// SPDX-License-Identifier: MIT

// A handler decides what happens to a message by the way that it ends. When it
// succeeds, the message is acked (acknowledged): we tell the broker that it is
// done. For anything else, the handler throws an action, or returns one.

// 1. The actions.

export class Action extends Error {
  override name: string = this.constructor.name; // For stack traces.
}

/** It will never work: move the message to the dead-letter queue (DLQ). */
export class RejectMessageAction extends Action {
  readonly pumpAction = "reject";
}

/** It may work later: bring the message back. `delay` picks one of `delays`. */
export class DeferMessageAction extends Action {
  readonly pumpAction = "defer";
  readonly delay: number | undefined;
  constructor(text?: string, options?: ErrorOptions & { delay?: number }) {
    super(text, options);
    this.delay = options?.delay;
  }
}

/** Nothing may overtake it: leave the message for the broker to redeliver. */
export class DontAckAction extends Action {
  readonly pumpAction = "don't ack";
}

/** Drop the message. This loses it, so it happens only when you ask. */
export class AckAction extends Action {
  readonly pumpAction = "ack";
}

/** Which action this is, if any. */
export function actionOf(error: unknown): string | undefined {
  // Not `instanceof Action`: a library may have its own copy of this file.
  const isAction = error instanceof Error && "pumpAction" in error;
  return isAction ? String(error.pumpAction) : undefined;
}

/** An action that is returned counts as thrown, and never as a success. */
export function throwIfAction(returned: unknown): void {
  if (actionOf(returned)) throw returned;
}

// 2. The wrappers. Each takes a handler, and turns its errors into one action.

export const rejectMessageOnError: Wrapper = onError(RejectMessageAction);
export const deferMessageOnError: Wrapper = onError(DeferMessageAction);
export const dontAckOnError: Wrapper = onError(DontAckAction);
export const ackOnError: Wrapper = onError(AckAction);

function onError(ActionToThrow: typeof Action): Wrapper {
  return (handler) => async (message) => {
    try {
      throwIfAction(await handler(message));
    } catch (error) {
      if (actionOf(error)) throw error; // The handler has chosen for itself.
      throw new ActionToThrow(textOf(error), { cause: error });
    }
  };
}

// 3. The pump, which runs the handler and carries out its action.

/** One message, and how each thing is done on its broker. */
export interface Delivery {
  id: string;
  body: Uint8Array | null;
  headers: Headers;
  redeliveries?: number; // How often it has come back without an ack.
  ack(): void;
  dontAck(): unknown;
  // These two resolve only when the broker has confirmed the copy.
  copyToDlq: (headers: Headers) => Promise<unknown>;
  copyToWaitQueue?: (headers: Headers, delay: number) => Promise<unknown>;
}

/** Why a message is in the DLQ. */
type Reason =
  | "Unacceptable" // Its body could not be parsed.
  | "DeliveryError" // The handler rejected it.
  | "RetriesExhausted"; // It was deferred until no delay was left.

/** Resolves with whether the message was acked. */
export async function pump<T>(
  delivery: Delivery,
  { topic, parse, handler, delays = [], log }: PumpOptions<T>,
): Promise<boolean> {
  const { id, headers, redeliveries = 0 } = delivery;
  const deferrals = deferralsOf(headers, topic);
  const attempt = 1 + deferrals + redeliveries;

  let body: T;
  try {
    // `parse` gets a copy, so that it can't alter the bytes that we may store.
    body = await parse(new Uint8Array(delivery.body ?? []));
    throwIfAction(body);
  } catch (error) {
    // Like a handler, `parse` may throw an action.
    if (actionOf(error)) return obey(error, "Unacceptable");
    return reject("Unacceptable", textOf(error)); // No retry could mend it.
  }

  try {
    const envelope = { headers: { ...headers } };
    throwIfAction(await handler({ id, body, attempt, envelope }));
  } catch (error) {
    return obey(error, "DeliveryError");
  }
  return ack();

  // That was the whole pump. What follows is how each action is carried out.

  function obey(error: unknown, reason: Reason): boolean | Promise<boolean> {
    const why = textOf(error);
    switch (actionOf(error)) {
      case "reject":
        return reject(reason, why);
      case "defer":
        return defer(why, (error as DeferMessageAction).delay);
      case "don't ack":
        return dontAck(why);
      case "ack":
        log.warn(`dropped ${id}: ${why}`);
        return ack();
      default: // Nobody has chosen, and any guess could lose the message.
        log.warn(`stopping at ${id}, unacked: wrap the handler to go on`);
        throw error;
    }
  }

  function ack(): boolean {
    delivery.ack();
    return true;
  }

  async function dontAck(why: string): Promise<boolean> {
    log.warn(`not acked ${id}: ${why}`);
    await delivery.dontAck();
    return false;
  }

  function reject(reason: Reason, why: string): Promise<boolean> {
    const explained = {
      ...headersOfCopy(),
      RejectionReason: reason,
      RejectionMessage: why,
      RejectionTimestamp: new Date().toISOString(),
    };
    // A parser's error may quote the body, which has no place in a log.
    const detail = reason === "Unacceptable" ? "" : `: ${why}`;
    const line = `rejected ${id}: ${reason}${detail}`;
    return copyThenAck(() => delivery.copyToDlq(explained), line);
  }

  function defer(why: string, asked: number | undefined): Promise<boolean> {
    const { copyToWaitQueue } = delivery;
    if (!copyToWaitQueue) {
      throw new Error(
        "to defer, start from the defer sample: it does all three actions",
      );
    }
    const nextDelay = delays[deferrals];
    if (nextDelay === undefined) return reject("RetriesExhausted", why);
    const ms = asked ?? nextDelay;
    // Each delay has a wait queue of its own, so no other delay is possible.
    if (!delays.includes(ms)) throw new Error(`to defer, add ${ms} to delays`);
    const line = `deferred ${id} for ${ms} ms: ${why}`;
    return copyThenAck(() => copyToWaitQueue(headersOfCopy(), ms), line);
  }

  // Copy first, ack second: a crash in between repeats the message, where the
  // other order would lose it.
  async function copyThenAck(
    copy: () => Promise<unknown>,
    line: string,
  ): Promise<boolean> {
    try {
      await copy();
    } catch (refusal) {
      return dontAck(`its copy was not stored: ${textOf(refusal)}`);
    }
    log.warn(line);
    return ack();
  }

  // `HandledCount` rises with each copy, for a defer or a reject. A replay from
  // the DLQ removes it, so in a message that we receive it counts deferrals.
  function headersOfCopy(): Headers {
    return { ...headers, OriginalTopic: topic, HandledCount: deferrals + 1 };
  }
}

/** Reads `HandledCount`, but only if it was written for this topic. */
function deferralsOf(headers: Headers, topic: string): number {
  if (String(headers.OriginalTopic) !== topic) return 0;
  const count = Number(headers.HandledCount);
  return Number.isSafeInteger(count) && count > 0 ? count : 0;
}

// 4. The small print: errors as text, and types.

/** What went wrong, and its root cause: "fetch failed: connect ECONNREFUSED". */
export function textOf(error: unknown): string {
  const text = messageOf(error);
  const rootText = messageOf(rootCauseOf(error));
  if (text.includes(rootText)) return text;
  return messageOf(`${text.slice(0, 500)}: ${rootText}`);
}

function rootCauseOf(error: unknown, depth = 0): unknown {
  const { cause, errors } = Object(error); // An AggregateError has `errors`.
  const inner = cause ?? (Array.isArray(errors) ? errors[0] : undefined);
  if (!inner || depth === 10) return error; // Causes can form a circle.
  return rootCauseOf(inner, depth + 1);
}

/** Anything can be thrown. This is its own text, short enough for a header. */
export function messageOf(error: unknown): string {
  try {
    const text = String(Object(error).message || error);
    const said = text === "[object Object]" ? JSON.stringify(error) : text;
    return said.length > 1000 ? `${said.slice(0, 1000)}… [cut]` : said;
  } catch {
    return "a value that can't be turned into text";
  }
}

export type Handler<T> = (message: Message<T>) => unknown;
export type Headers = Record<string, unknown>;
export type Log = { warn(line: string): void };
export type Wrapper = <T>(handler: Handler<T>) => Handler<T>;

export interface Message<T> {
  id: string;
  body: T;
  attempt: number; // 1 + deferrals + redeliveries since the last deferral.
  envelope: { headers: Headers }; // What came with the body.
}

export interface PumpOptions<T> {
  topic: string;
  parse: (body: Uint8Array) => T | Promise<T>;
  handler: Handler<T>;
  delays?: readonly number[]; // In ms. Its length is the retry limit.
  log: Log;
}
