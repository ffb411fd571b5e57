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
  /** Whether this broker names a DLQ for its group, and not for its topic. */
  hasGroups?: boolean;
}

const USUAL_REMEDY = "check the name, or start its receiver";

export class MissingDlqError extends Error {
  constructor(missing: Missing) {
    const { broker, topic, dlq, remedy = USUAL_REMEDY, hasGroups } = missing;
    const meant = sourceOf(topic);
    let advice = meant ? `did you mean ${meant}?` : remedy;
    if (meant && hasGroups) {
      advice += ` If that is a group, name its topic, with --group ${meant}`;
    }
    super(`${broker} has no ${dlq}: ${advice}`);
  }
}

/** An alert names the DLQ or a wait queue, where a call takes their source. */
function sourceOf(name: string): string | undefined {
  return name.match(/^(.+)\.(dlq|retry\.\d+)$/)?.[1];
}

/**
 * `watch` waits for a missing DLQ, since scripts may start in any order. It
 * calls the result each time that it finds none, which warns once. If the name
 * is plainly a slip, that gives the error with which to stop.
 */
export function missingNotice(
  missing: Missing,
  log: Log,
): () => Error | undefined {
  const { topic, dlq, remedy = USUAL_REMEDY } = missing;
  let due = Date.now() + 5000;
  return () => {
    if (sourceOf(topic)) return new MissingDlqError(missing);
    if (Date.now() < due) return;
    due = Infinity;
    log.warn(`${dlq} doesn't exist yet: ${remedy}`);
  };
}
