// SPDX-License-Identifier: MIT

// Small handlers that the manual shows.

import {
  DeferMessageAction,
  type Message,
  RejectMessageAction,
} from "../../pump.ts";

export function obeyRateLimit(response: Response): void {
  if (response.status !== 429) return;
  // Retry-After is a number of seconds, or a date. It may also be missing.
  const after = response.headers.get("Retry-After") ?? "";
  const ms = /^\d+$/.test(after)
    ? +after * 1000
    : Date.parse(after) - Date.now();
  throw new DeferMessageAction("rate limited", {
    delay: isNaN(ms) ? undefined : ms,
  });
}

export function backOff(
  { deferrals }: Message<unknown>,
  cause: unknown,
): never {
  const ceiling = Math.min(2000 * 2 ** deferrals, 300_000);
  const delay = ceiling * (0.5 + Math.random() / 2);
  throw new DeferMessageAction("it failed", { delay, cause });
}

export function refuseKillers({ envelope }: Message<unknown>): void {
  const { deliveries = 1 } = envelope;
  if (deliveries <= 10) return;
  throw new RejectMessageAction(
    `delivered ${deliveries} times, and never settled`,
  );
}
