// SPDX-License-Identifier: MIT

// A handler says what becomes of a message by how it exits. It returns, and the
// message is acknowledged; or it throws an action.

export class Action extends Error {
  override name: string = this.constructor.name;
}
/** It will never work: move the message to the dead-letter queue (DLQ). */
export class RejectMessageAction extends Action {
  readonly pumpAction = "reject";
}
/** It may work later: bring the message back, after `delay` ms if given. */
export class DeferMessageAction extends Action {
  readonly pumpAction = "defer";
  readonly delay?: number;
  constructor(text?: string, options?: ErrorOptions & { delay?: number }) {
    super(text, options);
    this.delay = options?.delay;
  }
}
/** Nothing may pass it: leave the message for the broker to deliver again. */
export class DontAckAction extends Action {
  readonly pumpAction = "don't ack";
}
/** Drop the message. This loses it, so it happens only when you ask. */
export class AckAction extends Action {
  readonly pumpAction = "ack";
}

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
      throw new Chosen(textOf(error), { cause: error });
    }
  };
}

/** Gives a message to the handler, and resolves with whether it was acked. */
export async function pump<T>(
  delivery: Delivery,
  options: PumpOptions<T>,
): Promise<boolean> {
  const { id, headers, redeliveries = 0 } = delivery;
  const { topic, parse, handler, log } = options;
  // Others may forward our headers, so they count only if we wrote them.
  const count = `${headers.OriginalTopic}` === topic && headers.HandledCount;
  const deferrals = /^\d{1,9}$/.test(`${count}`) ? Number(count) : 0;
  const attempt = 1 + deferrals + redeliveries;

  let parsed = false;
  try {
    const body = await parse(new Uint8Array(delivery.body ?? []));
    parsed = true;
    await handler({ id, body, attempt, envelope: { headers: { ...headers } } });
  } catch (error) {
    const [action, why] = [actionOf(error), textOf(error)];
    if (parsed && !action) {
      log.warn(`stopping at ${id}, unacked: wrap the handler to go on`);
      throw error; // Nobody has chosen, and any guess could lose the message.
    }
    if (action === "defer") return defer(why, Object(error).delay);
    if (action === "don't ack") return dontAck(why);
    if (action === "ack") log.warn(`dropped ${id}: ${why}`);
    else return reject(parsed ? "DeliveryError" : "Unacceptable", why);
  }
  delivery.ack();
  return true;

  function reject(reason: string, why: string): Promise<boolean> {
    const said = parsed ? `: ${why}` : ""; // A parser may quote the body.
    return move(delivery.copyToDlq, `rejected ${id}: ${reason}${said}`, {
      RejectionReason: reason,
      RejectionMessage: why,
      RejectionTimestamp: new Date().toISOString(),
    });
  }

  function defer(why: string, asked?: number): Promise<boolean> {
    const { copyToWaitQueue } = delivery;
    if (!copyToWaitQueue) throw new Error("to defer, add copyToWaitQueue");
    const { delays = [] } = options;
    if (deferrals >= delays.length) return reject("RetriesExhausted", why);
    const ms = asked ?? delays[deferrals];
    if (!delays.includes(ms)) throw new Error(`to defer, add ${ms} to delays`);
    const line = `deferred ${id} for ${ms} ms: ${why}`;
    return move((copy) => copyToWaitQueue(copy, ms), line);
  }

  async function dontAck(why: string): Promise<boolean> {
    log.warn(`not acked ${id}: ${why}`);
    await delivery.dontAck();
    return false;
  }

  // Copy first, ack second: a crash in between repeats the message, where the
  // other order would lose it.
  async function move(copy: Copy, line: string, added = {}): Promise<boolean> {
    const counted = { OriginalTopic: topic, HandledCount: deferrals + 1 };
    try {
      await copy({ ...headers, ...added, ...counted });
    } catch (refusal) {
      return dontAck(`its copy was not stored: ${textOf(refusal)}`);
    }
    log.warn(line);
    delivery.ack();
    return true;
  }
}

/** Not instanceof, which fails if this file is loaded twice. */
export const actionOf = (error: unknown): string | undefined =>
  error instanceof Error ? Object(error).pumpAction : undefined;

/** Whatever was thrown, as text that is short enough for a header. */
const textOf = (error: unknown): string =>
  String(Object(error).message || error).slice(0, 1000);

export type Handler<T> = (message: Message<T>) => unknown;
export type Wrapper = <T>(handler: Handler<T>) => Handler<T>;
export type Headers = Record<string, unknown>;
/** Stores the message with these headers, and resolves once it is confirmed. */
export type Copy = (headers: Headers) => Promise<unknown>;

export interface Message<T> {
  id: string;
  body: T;
  attempt: number; // It starts at 1.
  envelope: { headers: Headers };
}

/** One message, and what each outcome means on its broker. */
export interface Delivery {
  id: string;
  body: Uint8Array | null;
  headers: Headers;
  redeliveries?: number; // How often it has come back without an ack.
  ack(): void;
  dontAck(): unknown;
  copyToDlq: Copy;
  copyToWaitQueue?: (headers: Headers, delay: number) => Promise<unknown>;
}

export interface PumpOptions<T> {
  topic: string;
  parse: (body: Uint8Array) => T | Promise<T>;
  handler: Handler<T>;
  delays?: readonly number[]; // In ms. Its length is the retry limit.
  log: { warn(line: string): void };
}
