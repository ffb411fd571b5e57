// SPDX-License-Identifier: MIT

// Our way out to the brokers. If it is narrow, a large write fills it, and holds
// up every request behind it, probes too.

export class Uplink {
  #unansweredBytes = 0;
  /** When we sent the newest request that has been answered. */
  #wasClearAt = 0;

  /** Returns what to call when the request has its answer, or has failed. */
  carry(bytes: number): (answered: boolean) => void {
    const sentAt = Date.now();
    this.#unansweredBytes += bytes;
    return (answered) => {
      this.#unansweredBytes -= bytes;
      if (answered) this.#wasClearAt = Math.max(this.#wasClearAt, sentAt);
    };
  }

  /** The bytes that may be in the way, unless a request has just got through. */
  backlog(recentMs: number): number {
    return Date.now() - this.#wasClearAt < recentMs ? 0 : this.#unansweredBytes;
  }
}
