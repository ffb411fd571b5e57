// SPDX-License-Identifier: MIT

// How a receiver learns that `inOrder` is in its handler, under any wrappers.

/** For each `inOrder` that is open, the topics of the messages it has had. */
export const orderedTopics: Set<Set<string>> = new Set();

/** Until a receiver has delivered a message, any `inOrder` may be its own. */
export function isOrdered(topic: string, hasDelivered: boolean): boolean {
  return [...orderedTopics].some((each) => !hasDelivered || each.has(topic));
}
