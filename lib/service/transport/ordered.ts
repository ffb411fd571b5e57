// SPDX-License-Identifier: MIT

// How a receiver learns that `inOrder` is in its handler, under any wrappers.

/** For each `inOrder` handler that is open, the topics it is known to serve. */
export const orderedTopics: Map<unknown, Set<string>> = new Map();

/**
 * One that a wrapper hides learns its topic from its first message. Until then
 * it may belong to any receiver that has delivered none.
 */
export function isOrdered(topic: string, hasDelivered: boolean): boolean {
  return [...orderedTopics.values()]
    .some((each) => each.has(topic) || (each.size === 0 && !hasDelivered));
}
