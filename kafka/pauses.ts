// SPDX-License-Identifier: MIT

// The partitions that are paused, and when each resumes.

const IDLE_FETCH_MS = 500;

export class Pauses {
  #all = new Set<{ ends: number; timer: ReturnType<typeof setTimeout> }>();

  /**
   * For kafkajs's `maxWaitTimeInMs`. A partition resumes only with the next
   * fetch, so a long wait would make retries late, and a short one keeps an idle
   * receiver busy. kafkajs reads this as a number at every fetch, which lets
   * each one end when the next pause does.
   */
  readonly fetchWait = {
    valueOf: (): number => {
      const waits = [...this.#all].map(({ ends }) => ends - Date.now());
      return Math.max(1, Math.min(IDLE_FETCH_MS, ...waits));
    },
  } as number;

  add(ms: number, resume: () => void): void {
    const pause = {
      ends: Date.now() + ms,
      timer: setTimeout(() => {
        this.#all.delete(pause);
        resume();
      }, ms),
    };
    this.#all.add(pause);
  }

  clear(): void {
    for (const { timer } of this.#all) clearTimeout(timer);
  }
}
