// SPDX-License-Identifier: MIT

import { actionOf, type Handler, throwIfAction } from "../actions.ts";
import {
  checkFunctions,
  checkOptions,
  checkWhole,
} from "../transport/options.ts";

/**
 * Calls the handler again at once, for a fault that passes by itself, such as a
 * deadlock. After `attempts` calls in all, the last error goes to the next
 * wrapper.
 *
 * ```ts
 * import { deferMessageOnError } from "@handler-throws/pump";
 *
 * const handler = deferMessageOnError(retry(() => {}, { attempts: 3 }));
 * ```
 */
export function retry<T>(
  handler: Handler<T>,
  options: { attempts?: number } = {},
): Handler<T> {
  checkOptions("retry", options, ["attempts"]);
  const { attempts = 5 } = options;
  checkFunctions({ handler });
  checkWhole("attempts", attempts, 1);
  return async (message) => {
    for (let left = attempts - 1;; left--) {
      try {
        const result = await handler(message);
        throwIfAction(result);
        return result;
      } catch (error) {
        if (actionOf(error) || left === 0) throw error;
        message.signal?.throwIfAborted(); // A stop or a timeout ends the calls.
      }
    }
  };
}
