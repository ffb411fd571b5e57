// SPDX-License-Identifier: MIT

// The samples' actions and wrappers, typed for the package's fuller message.

import { inspect } from "node:util";
import * as lesson from "../pump.ts";
import type { Envelope } from "./envelope.ts";

export {
  AckAction,
  Action,
  actionOf,
  DontAckAction,
  RejectMessageAction,
  throwIfAction,
} from "../pump.ts";

/** The longest timer that JavaScript and RabbitMQ can both set: 24.8 days. */
export const MAX_DELAY = 2 ** 31 - 1;

export type Handler<T> = (message: Message<T>) => unknown;
export type Wrapper = <T>(handler: Handler<T>) => Handler<T>;

export interface Message<T> {
  id: string;
  topic: string;
  body: T;
  /** 1 + deferrals + don't-acks since the last deferral. */
  attempt: number;
  /** How often it has been deferred. */
  deferrals: number;
  envelope: Envelope;
  /** Aborts when the handler has outstayed the subscription's `grace`. */
  signal: AbortSignal;
  /** The subscription's, for a wrapper that runs work of its own. */
  concurrency?: number;
}

// A wrapper passes its message on whole, whatever fields that has.
export const rejectMessageOnError = lesson
  .rejectMessageOnError as unknown as Wrapper;
export const deferMessageOnError = lesson
  .deferMessageOnError as unknown as Wrapper;
export const dontAckOnError = lesson.dontAckOnError as unknown as Wrapper;
export const ackOnError = lesson.ackOnError as unknown as Wrapper;

/**
 * It may work later: bring the message back, after `delay` ms if given.
 *
 * This is the samples' class, behind a check of its arguments. What a wrapper
 * throws would be no instance of a subclass.
 */
export const DeferMessageAction: typeof lesson.DeferMessageAction = new Proxy(
  lesson.DeferMessageAction,
  {
    construct(Defer, [text, options], Derived): object {
      checkDefer(text, options);
      const Made = Derived === DeferMessageAction ? Defer : Derived;
      return Reflect.construct(Defer, [text, options], Made);
    },
  },
);
export type DeferMessageAction = lesson.DeferMessageAction;

/** Refuses the arguments of a defer that can't be obeyed. */
export function checkDefer(text: unknown, options: unknown = {}): void {
  function refuse(rule = "a defer takes text, then { delay: ms }"): never {
    throw new TypeError(`${rule}: got ${inspect(text)}, ${inspect(options)}`);
  }
  if (typeof text === "object" && text && "delay" in text) refuse();
  if (typeof options !== "object") refuse();
  const given: Record<string, unknown> = { ...options };
  const { delay = 0, cause: _, ...unknown } = given;
  if (Object.keys(unknown).length > 0) refuse();
  if (typeof delay !== "number" || isNaN(delay)) refuse();
  if (delay > MAX_DELAY) {
    refuse(`a defer can wait at most ${MAX_DELAY} ms, which is 24.8 days`);
  }
}
