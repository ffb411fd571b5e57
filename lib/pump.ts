// SPDX-License-Identifier: MIT

// A handler decides what happens to a message by the way that it ends. When it
// returns, the message is acked (acknowledged), and the broker forgets it. For
// anything else, it throws one of these actions.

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

/** Goes by the tag, since a program may load two copies of these classes. */
export function actionOf(error: unknown): string | undefined {
  const isAction = error instanceof Error && "pumpAction" in error;
  return isAction ? String(error.pumpAction) : undefined;
}

// A wrapper turns any ordinary error into its action.
export const rejectMessageOnError: Wrapper = onError(RejectMessageAction);
export const deferMessageOnError: Wrapper = onError(DeferMessageAction);
export const dontAckOnError: Wrapper = onError(DontAckAction);
export const ackOnError: Wrapper = onError(AckAction);

function onError(ActionToThrow: typeof Action): Wrapper {
  return (handler) => async (message) => {
    try {
      await handler(message);
    } catch (error) {
      if (actionOf(error)) throw error; // The handler has chosen for itself.
      throw new ActionToThrow(textOf(error), { cause: error });
    }
  };
}

/** Gives a message to the handler, and resolves with whether it was acked. */
export async function pump<T>(
  delivery: Delivery,
  { topic, parse, handler, delays = [], log }: PumpOptions<T>,
): Promise<boolean> {
  const { id, headers, redeliveries = 0 } = delivery;
  const deferrals = deferralsOf(headers, topic);
  const attempt = 1 + deferrals + redeliveries;

  let body: T;
  try {
    body = await parse(new Uint8Array(delivery.body ?? []));
  } catch (error) {
    return obey(error, actionOf(error) ?? "reject", "Unacceptable");
  }

  try {
    await handler({ id, body, attempt, envelope: { headers: { ...headers } } });
  } catch (error) {
    return obey(error, actionOf(error), "DeliveryError");
  }
  return ack();

  function obey(
    error: unknown,
    action: string | undefined,
    reason: string,
  ): boolean | Promise<boolean> {
    const why = textOf(error);
    switch (action) {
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

  function dontAck(why: string): boolean {
    log.warn(`not acked ${id}: ${why}`);
    delivery.dontAck();
    return false;
  }

  function reject(reason: string, why: string): Promise<boolean> {
    const letter = {
      ...headersOfCopy(),
      RejectionReason: reason,
      RejectionMessage: why,
      RejectionTimestamp: new Date().toISOString(),
    };
    // A parser's error may quote the body, which has no place in a log.
    const detail = reason === "Unacceptable" ? "" : `: ${why}`;
    const line = `rejected ${id}: ${reason}${detail}`;
    return copyThenAck(() => delivery.copyToDlq(letter), line);
  }

  function defer(why: string, asked: number | undefined): Promise<boolean> {
    const { copyToWaitQueue } = delivery;
    if (!copyToWaitQueue) {
      throw new Error(
        "to defer, start from the defer sample: it does all three",
      );
    }
    if (deferrals >= delays.length) return reject("RetriesExhausted", why);
    const ms = asked ?? delays[deferrals] ?? 0;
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

  function headersOfCopy(): Headers {
    return { ...headers, OriginalTopic: topic, HandledCount: deferrals + 1 };
  }
}

/** Another service may forward its headers, so only our topic's count is used. */
function deferralsOf(headers: Headers, topic: string): number {
  if (String(headers.OriginalTopic) !== topic) return 0;
  const count = Number(headers.HandledCount);
  return Number.isSafeInteger(count) && count > 0 ? count : 0;
}

/** What went wrong, and its root cause: "fetch failed: connect ECONNREFUSED". */
export function textOf(error: unknown): string {
  let root = error;
  for (let depth = 0; depth < 10; depth++) {
    const { cause, errors } = Object(root); // An AggregateError has `errors`.
    root = cause ?? (Array.isArray(errors) ? errors[0] : undefined) ?? root;
  }
  const [text, rootText] = [messageOf(error), messageOf(root)];
  if (text.includes(rootText)) return text;
  return messageOf(`${text.slice(0, 500)}: ${rootText}`);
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
export type Wrapper = <T>(handler: Handler<T>) => Handler<T>;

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
  dontAck(): void;
  // A copy resolves only when the broker has confirmed it.
  copyToDlq: (headers: Headers) => Promise<unknown>;
  copyToWaitQueue?: (headers: Headers, delay: number) => Promise<unknown>;
}

export interface PumpOptions<T> {
  topic: string;
  parse: (body: Uint8Array) => T | Promise<T>;
  handler: Handler<T>;
  delays?: readonly number[]; // In ms. Its length is the retry limit.
  log: { warn(line: string): void };
}
