// SPDX-License-Identifier: MIT

// Keeps an outage calm. While no message is settled, handlers get a ration of
// calls in each pause. One success lifts that at once.

export class Brake {
  readonly #concurrency: number;
  readonly #pause: number;
  readonly #onRelease: () => void;
  /** Calls since the last success or the last pause, whichever was later. */
  #calls = 0;
  /** Those of them that were for a message that had failed before. */
  #repeats = 0;
  /** In this pause. */
  #failures = 0;
  #succeeded = false;
  /** Extra calls, while failures are known to come mixed with successes. */
  #slack = 0;
  #timer?: ReturnType<typeof setTimeout>;

  constructor(
    of: { concurrency: number; pause: number },
    onRelease: () => void,
  ) {
    this.#concurrency = of.concurrency;
    this.#pause = of.pause;
    this.#onRelease = onRelease;
  }

  get #ration(): number {
    return Math.max(2 * this.#concurrency, 4) + this.#slack;
  }

  get allowsCall(): boolean {
    return this.#calls < this.#ration;
  }

  /** Repeats get only half of the ration, so a new message needn't wait. */
  get allowsRepeat(): boolean {
    return this.#repeats < this.#concurrency + this.#slack;
  }

  /** How many calls past the first half of the ration have been made. */
  get overdrawn(): number {
    return this.#calls - Math.ceil(this.#ration / 2);
  }

  onCall(repeat: boolean): void {
    this.#calls++;
    if (repeat) this.#repeats++;
  }

  onSuccess(): void {
    this.#calls = this.#repeats = 0;
    this.#succeeded = true;
    this.#slack = Math.max(this.#slack, 4 * this.#failures);
  }

  onFailure(): void {
    this.#failures++;
    if (this.#timer) return;
    this.#succeeded = false;
    this.#startPause();
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  #startPause(): void {
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#slack = this.#succeeded ? 4 * this.#failures : 0;
      this.#calls = this.#repeats = this.#failures = 0;
      this.#succeeded = false;
      if (this.#slack > 0) this.#startPause(); // So that it runs out.
      this.#onRelease();
    }, this.#pause);
  }
}
