// SPDX-License-Identifier: MIT

// What the answers to a partition's fetches show over time: that nobody was
// looking for a while, or that it has lag and doesn't move.

import type { Answer } from "../client/membership.ts";

/** Too short for a topic to be deleted, made again and filled. */
const BLINK_MS = 100;
/** How long a doubt may wait while there is nothing new to read. */
const IDLE_DOUBT_MS = 2000;
export const STALL_MS = 30_000;

type Seen = Pick<Answer, "from" | "to" | "end" | "openFor">;

export class FetchHistory {
  #answeredAt: number;
  #doubtedAt = Infinity;
  /** Time spent fetching in vain, which leaves out any pause. */
  #stalledFor = 0;
  #saidStalled = false;

  constructor(now: number) {
    this.#answeredAt = now;
  }

  see({ from, to, end, openFor }: Seen, now: number): void {
    const since = now - this.#answeredAt;
    this.#answeredAt = now;
    // An open fetch fails when its topic is deleted. A pause hides that.
    if (since - openFor > BLINK_MS) {
      this.#doubtedAt = Math.min(this.#doubtedAt, now);
    }
    if (to > from || end <= from) {
      this.#stalledFor = 0;
      this.#saidStalled = false;
    } else this.#stalledFor += Math.min(since, openFor + BLINK_MS);
  }

  /** Whether to make sure that it is the same log, before going on. */
  wantsCheck({ from, to }: Seen, now: number): boolean {
    return now - this.#doubtedAt >= (to > from ? 0 : IDLE_DOUBT_MS);
  }

  onChecked(): void {
    this.#doubtedAt = Infinity;
  }

  /** True once for each stall. */
  hasJustStalled(): boolean {
    if (this.#saidStalled || this.#stalledFor < STALL_MS) return false;
    return this.#saidStalled = true;
  }
}
