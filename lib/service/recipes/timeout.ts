// SPDX-License-Identifier: MIT

import { type Handler, throwIfAction } from "../actions.ts";
import {
  checkFunctions,
  checkOptions,
  checkWhole,
} from "../transport/options.ts";

/**
 * After `ms`, aborts the message's signal and fails with a `TimeoutError`,
 * which goes to the next wrapper. A handler that ignores its signal runs on.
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

  return (message) =>
    new Promise((resolve, reject) => {
      // Not AbortSignal.any, which can leak under a signal that lives long.
      const own = new AbortController();
      const stop = (): void => own.abort(message.signal.reason);
      if (message.signal.aborted) stop();
      message.signal.addEventListener("abort", stop);
      const timer = setTimeout(() => {
        const error = new Error(`the handler took longer than ${ms} ms`);
        reject(Object.assign(error, { name: "TimeoutError" }));
        own.abort(error);
        message.signal.removeEventListener("abort", stop);
      }, ms);
      Promise.resolve().then(() => handler({ ...message, signal: own.signal }))
        .then((result) => {
          throwIfAction(result);
          resolve(result);
        }).catch(reject).finally(() => {
          clearTimeout(timer);
          message.signal.removeEventListener("abort", stop);
        });
    });
}
