// SPDX-License-Identifier: MIT

// The pump's actions and wrappers, made proof against a slip in a call and
// against anything that can be thrown.

import { inspect } from "node:util";
import * as plain from "../pump.ts";
import type { Envelope } from "./envelope.ts";
import { errorText } from "./report.ts";

export {
  AckAction,
  Action,
  DontAckAction,
  RejectMessageAction,
} from "../pump.ts";

/** The longest timer that JavaScript and RabbitMQ can both set: 24.8 days. */
export const MAX_DELAY = 2 ** 31 - 1;

export type Handler<T> = (message: Message<T>) => unknown;
export type Wrapper = <T>(handler: Handler<T>) => Handler<T>;
type Kind = "reject" | "defer" | "don't ack" | "ack";

export interface Message<T> {
  id: string;
  topic: string;
  body: T;
  /** It starts at 1, and rises with each deferral and each don't-ack. */
  attempt: number;
  /** How often it has been deferred. */
  deferrals: number;
  envelope: Envelope;
  /** Aborts when the handler has outstayed the subscription's `grace`. */
  signal: AbortSignal;
}

/** It may work later: bring the message back, after `delay` ms if given. */
export class DeferMessageAction extends plain.DeferMessageAction {
  constructor(text?: string, options: ErrorOptions & { delay?: number } = {}) {
    checkDefer(text, options);
    super(text, options);
  }
}

function checkDefer(text: unknown, options: unknown): void {
  function refuse(): never {
    const got = `${inspect(text)}, ${inspect(options)}`;
    throw new TypeError(`a defer takes text, then { delay: ms }: got ${got}`);
  }
  if (typeof text === "object" && text && "delay" in text) refuse();
  if (typeof options !== "object") refuse();
  const { delay = 0, cause: _, ...unknown } = { ...options } as Options;
  if (Object.keys(unknown).length > 0) refuse();
  if (typeof delay !== "number" || !(delay <= MAX_DELAY)) refuse();
}

type Options = Record<string, unknown>;

export const actionOf = plain.actionOf as (error: unknown) => Kind | undefined;

// A wrapper turns any ordinary error into its action.
export const rejectMessageOnError: Wrapper = onError(plain.RejectMessageAction);
export const deferMessageOnError: Wrapper = onError(DeferMessageAction);
export const dontAckOnError: Wrapper = onError(plain.DontAckAction);
export const ackOnError: Wrapper = onError(plain.AckAction);

function onError(Chosen: typeof plain.Action): Wrapper {
  return (handler) => async (message) => {
    try {
      await handler(message);
    } catch (error) {
      if (actionOf(error)) throw error;
      throw new Chosen(errorText(error), { cause: error });
    }
  };
}
