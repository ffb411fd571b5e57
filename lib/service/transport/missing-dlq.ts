// SPDX-License-Identifier: MIT

// A receiver creates its DLQ as it starts. So a missing one is most likely a
// slip in a name, and must never pass for an empty one.

import type { Log } from "../report.ts";

export interface Missing {
  /** The broker, as an error names it. */
  broker: string;
  topic: string;
  dlq: string;
  /** What else to try, such as naming the group. */
  remedy?: string;
}

export class MissingDlqError extends Error {
  constructor({ broker, topic, dlq, remedy }: Missing) {
    const meant = sourceOf(topic);
    const advice = meant
      ? `did you mean ${meant}?`
      : remedy ?? "check the name, or start its receiver";
    super(`${broker} has no ${dlq}: ${advice}`);
  }
}

/** An alert names the DLQ or a wait queue, where a call takes their source. */
function sourceOf(name: string): string | undefined {
  return name.match(/^(.+)\.(dlq|retry\.\d+)$/)?.[1];
}

/**
 * `watch` waits for a missing DLQ, since scripts may start in any order. It
 * calls the result each time that it finds none, which warns once. That throws
 * if the name is plainly a slip.
 */
export function missingNotice(missing: Missing, log: Log): () => void {
  let due = Date.now() + 5000;
  return () => {
    if (sourceOf(missing.topic)) throw new MissingDlqError(missing);
    if (Date.now() < due) return;
    due = Infinity;
    const { dlq, remedy = "check the name, or start its receiver" } = missing;
    log.warn(`${dlq} doesn't exist yet: ${remedy}`);
  };
}
