// SPDX-License-Identifier: MIT

import { actionOf, type Handler, throwIfAction } from "../actions.ts";
import { isAbort } from "../report.ts";
import {
  checkFunctions,
  checkOptions,
  checkWhole,
} from "../transport/options.ts";

/**
 * After `ms`, aborts the message's signal, and waits for the handler to end. If
 * the handler fails by that abort, a `TimeoutError` goes to the next wrapper.
 *
 * ```ts
 * import { deferMessageOnError } from "@handler-throws/pump";
 *
 * const handler = deferMessageOnError(timeout(() => {}, { ms: 5000 }));
 * ```
 */
export function timeout<T>(
  handler: Handler<T>,
  options: { ms: number },
): Handler<T> {
  checkFunctions({ handler });
  checkOptions("timeout", options, ["ms"]);
  const { ms } = options;
  checkWhole("ms", ms, 1);

  return async (message) => {
    // Not AbortSignal.any, which can leak under a signal that lives long.
    const own = new AbortController();
    const stop = (): void => own.abort(message.signal.reason);
    if (message.signal.aborted) stop();
    message.signal.addEventListener("abort", stop);
    const timer = setTimeout(() => {
      const error = new Error(`the handler took longer than ${ms} ms`);
      own.abort(Object.assign(error, { name: "TimeoutError" }));
    }, ms);
    try {
      const result = await handler({ ...message, signal: own.signal });
      throwIfAction(result);
      return result;
    } catch (error) {
      const cutShort = !actionOf(error) && isAbort(error, own.signal);
      throw cutShort ? own.signal.reason : error;
    } finally {
      clearTimeout(timer);
      message.signal.removeEventListener("abort", stop);
    }
  };
}
