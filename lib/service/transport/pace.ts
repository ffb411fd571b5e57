// SPDX-License-Identifier: MIT

// Spreads a replay evenly over time.

import type { Named } from "./options.ts";
import { sleep } from "./session.ts";

export interface Pace {
  /** Letters a second. */
  rate: number;
  /** How many letters may be sent together. */
  step: number;
  /** Call it just before some are sent. A stop ends the wait. */
  wait(letters: number): Promise<void>;
}

const STEPS_A_SECOND = 20;
/** It makes up for a timer that is this late, but never for a slow broker. */
const TIMER_SLACK_MS = 2;
const SAY_EVERY_MS = 5000;

export function paceOf(rate: number, { log, signal }: Named): Pace {
  const step = Math.ceil(rate / STEPS_A_SECOND);
  // Only whole steps fit in a second.
  const msEach = 1000 / (rate - rate % step);
  let [due, sent] = [performance.now(), 0];
  let sayAt = due + SAY_EVERY_MS;
  async function wait(letters: number): Promise<void> {
    const left = due - performance.now();
    if (left > 0) await sleep(Math.ceil(left), signal);
    const now = performance.now();
    due = Math.max(due, now - TIMER_SLACK_MS) + letters * msEach;
    if (now >= sayAt && sent > 0) {
      sayAt = now + SAY_EVERY_MS;
      log.info(`${sent} replayed so far, at up to ${rate} a second`);
    }
    sent += letters;
  }
  return { rate, step, wait };
}
