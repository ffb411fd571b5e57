// SPDX-License-Identifier: MIT

// Keeps in-order.ts within the subscription's `concurrency`. The receiver
// counts only deliveries, so here they share its slots with the retries.

import { AsyncLocalStorage } from "node:async_hooks";
import type { Handler, Message } from "../actions.ts";

export class Slots {
  /** The longest wait for a slot, in ms. Whoever reads it may reset it. */
  longestWait = 0;
  /** A retry has no receiver, so this is what the last delivery said. */
  #size = Infinity;
  #used = 0;
  readonly #waiting = new Set<() => void>();
  readonly #inHandler = new AsyncLocalStorage<true>();

  async run<T>(handler: Handler<T>, message: Message<T>): Promise<unknown> {
    this.#size = message.concurrency ?? this.#size;
    if (this.#used < this.#size) this.#used++;
    else await this.#waitForOne(message.signal);
    try {
      return await this.#inHandler.run(true, () => handler(message));
    } finally {
      this.#release();
    }
  }

  /** A handler that awaits a retry must let that have its slot. */
  lendUntil(retried: Promise<unknown>): void {
    if (!this.#inHandler.getStore()) return;
    this.#release();
    retried.then(() => this.#used++);
  }

  #release(): void {
    const [handOver] = this.#waiting;
    if (handOver && this.#used <= this.#size) handOver();
    else this.#used--;
  }

  /** An abort ends the wait, or a retry that hangs would hold up a stop. */
  #waitForOne(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    const since = Date.now();
    return new Promise((resolve, reject) => {
      const wake = (): void => {
        this.longestWait = Math.max(this.longestWait, Date.now() - since);
        this.#waiting.delete(wake);
        signal.removeEventListener("abort", wake);
        if (signal.aborted) reject(signal.reason);
        else resolve();
      };
      this.#waiting.add(wake);
      signal.addEventListener("abort", wake);
    });
  }
}
