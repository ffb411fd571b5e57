// SPDX-License-Identifier: MIT

// A stalled broker takes minutes to fail a request, and a stop can't wait.

import { within } from "../../transport/session.ts";

const LAST_CHANCE_MS = 3000;

/** Once the signal has aborted, the task has a few more seconds to finish. */
export function hurriedBy<T>(
  signal: AbortSignal,
  task: Promise<T>,
): Promise<T> {
  return new Promise((resolve, reject) => {
    const hurry = (): unknown => within(LAST_CHANCE_MS, task).catch(reject);
    if (signal.aborted) hurry();
    else signal.addEventListener("abort", hurry);
    task.then(resolve, reject)
      .finally(() => signal.removeEventListener("abort", hurry));
  });
}
