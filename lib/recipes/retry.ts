// SPDX-License-Identifier: MIT

import { Action, type Handler } from "../pump.ts";
import { checkWhole } from "../transport.ts";

/**
 * Calls the handler again at once, for a fault that passes by itself, such as a
 * deadlock. After `attempts` calls in all, the last error goes to the next wrapper.
 *
 * ```ts
 * import { deferMessageOnError } from "@handler-throws/pump";
 *
 * const handler = deferMessageOnError(retry(() => {}, { attempts: 3 }));
 * ```
 */
export function retry<T>(
  handler: Handler<T>,
  { attempts = 5 }: { attempts?: number } = {},
): Handler<T> {
  checkWhole("attempts", attempts, 1);
  return async (message) => {
    for (let left = attempts - 1;; left--) {
      try {
        return await handler(message);
      } catch (error) {
        if (error instanceof Action || left === 0) throw error;
      }
    }
  };
}
