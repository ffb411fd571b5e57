// SPDX-License-Identifier: MIT

// The pump as a service runs it: with a signal for the handler, a wait queue
// for any delay, and a report of each outcome.

import { setMaxListeners } from "node:events";
import {
  type Delivery,
  DontAckAction,
  pump,
  type PumpOptions,
  type Result,
} from "../pump.ts";
import { causes, errorText } from "../report.ts";
import { MAX_DELAY } from "./contract.ts";
import type { Checked } from "./options.ts";

/** Resolves with false if the message was not acked, and must come again. */
export type Deliver = (delivery: Delivery) => Promise<boolean>;

export function deliverTo<T>(subscription: Checked<T>): Deliver {
  const { handler, delays, log, onOutcome } = subscription;
  const failing = new AbortController();
  const signal = AbortSignal.any([subscription.signal, failing.signal]);
  setMaxListeners(0, signal); // Every running handler may listen to it.

  const options: PumpOptions<T> = {
    ...subscription,
    signal,
    roundUp: (delay) => roundUp(delay, delays),
    // Called from a bare callback, so that an error's stack has none of our
    // frames: they tell its reader nothing, and are slow to write out.
    handler: (message) =>
      new Promise((resolve, reject) => {
        Promise.resolve(message).then(handler).then(
          (result) => resolve(result),
          // If it was cut short, no wrapper may reject or drop it.
          (cause) => reject(isAbort(cause, signal) ? stopping(cause) : cause),
        );
      }),
  };

  async function report(id: string, result: Result, ms: number): Promise<void> {
    try {
      await onOutcome!({ id, ...result, ms });
    } catch (error) {
      log.error(`onOutcome failed for ${id}: ${errorText(error)}`);
    }
  }

  return async (delivery) => {
    const started = onOutcome ? performance.now() : 0;
    try {
      const result = await pump(delivery, options);
      const { id } = delivery.envelope;
      if (onOutcome) report(id, result, performance.now() - started);
      return result.outcome !== "not acked";
    } catch (error) {
      failing.abort();
      throw error;
    }
  };
}

const stopping = (cause: unknown): Error =>
  new DontAckAction("the receiver is stopping", { cause });

/** Whether the error says no more than that this signal has aborted. */
export function isAbort(error: unknown, signal?: AbortSignal): boolean {
  return !!signal?.aborted &&
    causes(error).some((cause) =>
      cause === signal.reason || /Abort|Cancel/.test(Object(cause).name)
    );
}

/**
 * The delay of the wait queue that serves `asked`: one of the subscription's
 * own if that is close, or else one of four steps for each power of ten. Either
 * is at most 1.8 times as long, or 560 ms more.
 *
 * ```ts
 * import { assertEquals } from "@std/assert";
 *
 * assertEquals(roundUp(1234.5, []), 1800);
 * assertEquals(roundUp(1234.5, [2000]), 2000);
 * ```
 */
export function roundUp(asked: number, own: readonly number[]): number {
  const most = Math.max(asked * 1.8, 560);
  const close = own.filter((delay) => delay >= asked && delay <= most);
  if (close.length > 0) return Math.min(...close);
  for (let scale = 10;; scale *= 10) {
    const step = [56, 100, 180, 320].find((n) => n * scale >= asked);
    if (step) return Math.min(step * scale, MAX_DELAY);
  }
}
