// SPDX-License-Identifier: MIT

// Keeps in-order.ts within the subscription's `concurrency`. The receiver
// counts only deliveries, so here they share its slots with the retries.

import type { Handler, Message } from "../actions.ts";

export class Slots {
  /** A retry has no receiver, so this is what the last delivery said. */
  #size = Infinity;
  #used = 0;
  readonly #waiting = new Set<() => void>();

  async run<T>(handler: Handler<T>, message: Message<T>): Promise<unknown> {
    this.#size = message.concurrency ?? this.#size;
    if (this.#used < this.#size) this.#used++;
    else await this.#waitForOne(message.signal);
    try {
      return await handler(message);
    } finally {
      const [handOver] = this.#waiting;
      if (handOver) handOver();
      else this.#used--;
    }
  }

  /** An abort ends the wait, or a retry that hangs would hold up a stop. */
  #waitForOne(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    return new Promise((resolve, reject) => {
      const wake = (): void => {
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
