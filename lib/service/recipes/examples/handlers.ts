// SPDX-License-Identifier: MIT

// Small handlers that the manual shows.

import {
  DeferMessageAction,
  type Message,
  RejectMessageAction,
} from "../../public.ts";

const DAY = 86_400_000;

/**
 * The subscription's `delays`. Only their number counts, since `backOff` picks
 * each wait. Eleven of those outlast ten minutes.
 */
export const delays: number[] = Array(11).fill(300_000);

export function obeyRateLimit(
  message: Message<unknown>,
  response: Response,
): void {
  if (response.status !== 429) return;
  // Retry-After is a number of seconds, or a date. It may also be missing.
  const after = response.headers.get("Retry-After") ?? "";
  const ms = /^\d+$/.test(after)
    ? +after * 1000
    : Date.parse(after) - Date.now();
  // We back off as well, or "Retry-After: 1" would soon use up every retry.
  backOff(message, "rate limited", Math.min(ms || 0, DAY));
}

export function backOff(
  { deferrals }: Message<unknown>,
  cause: unknown,
  atLeast = 0,
): never {
  const ceiling = Math.min(2000 * 2 ** deferrals, 300_000);
  const delay = Math.max(ceiling * (0.5 + Math.random() / 2), atLeast);
  throw new DeferMessageAction("it failed", { delay, cause });
}

export function refuseKillers({ envelope }: Message<unknown>): void {
  const { deliveries = 1 } = envelope;
  if (deliveries <= 10) return;
  throw new RejectMessageAction(
    `delivered ${deliveries} times, and never settled`,
  );
}
