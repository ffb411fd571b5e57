// SPDX-License-Identifier: MIT

// Picks which of the ready lanes runs next. Every message gets its first try at
// once, and only repeats that fail are rationed. So a database that is down
// sees its usual traffic, and one ration for each pause.

import { Queue } from "./queue.ts";

export interface Ready {
  /** How often its first job has failed. Above 0, running it is a repeat. */
  redeliveries: number;
}

/** Two queues that take turns, so that neither can keep the other waiting. */
export class Turns<T> {
  readonly fresh: Queue<T> = new Queue();
  readonly #retries = new Queue<T>();
  #retryIsNext = false;

  get size(): number {
    return this.fresh.size + this.#retries.size;
  }

  push(item: T, retry: boolean): void {
    (retry ? this.#retries : this.fresh).push(item);
  }

  shift(): T | undefined {
    if (this.#retries.size === 0) return this.fresh.shift();
    this.#retryIsNext = !this.#retryIsNext || this.fresh.size === 0;
    return (this.#retryIsNext ? this.#retries : this.fresh).shift();
  }
}

export class Schedule<Lane extends Ready> {
  readonly #pause: number;
  readonly #wake: () => void;
  /** How many repeats may fail in one pause. */
  readonly #ration: number;
  /** How many may run at once. They may be slow to fail, so not all. */
  readonly #share: number;
  #untried = new Turns<Lane>();
  #repeats = new Turns<Lane>();
  #repeatIsNext = false;
  #repeatsRunning = 0;
  #spent = 0;
  #refill: ReturnType<typeof setTimeout> | undefined;

  /** `wake` is called when a new ration lets more lanes run. */
  constructor(of: { concurrency: number; pause: number }, wake: () => void) {
    this.#pause = of.pause;
    this.#wake = wake;
    this.#ration = Math.max(of.concurrency, 4);
    this.#share = Math.max(Math.floor(of.concurrency / 2), 1);
  }

  get backlog(): number {
    return this.#untried.size;
  }

  push(lane: Lane, retry: boolean): void {
    if (lane.redeliveries === 0) return this.#untried.push(lane, retry);
    // First repeats take turns with later ones. Only the newest do, as many as
    // get a turn in one pause, so a single slip never waits behind a crowd.
    const repeats = this.#repeats;
    repeats.push(lane, lane.redeliveries > 1);
    if (repeats.fresh.size > this.#ration / 2) {
      repeats.push(repeats.fresh.shift()!, true);
    }
  }

  /** Whoever takes a lane must call `finished` when its job has run. */
  take(): Lane | undefined {
    const mayRepeat = this.#repeats.size > 0 && this.#spent < this.#ration &&
      this.#repeatsRunning < this.#share;
    if (!mayRepeat) return this.#untried.shift();
    this.#repeatIsNext = !this.#repeatIsNext || this.#untried.size === 0;
    if (!this.#repeatIsNext) return this.#untried.shift();

    this.#spent++;
    this.#repeatsRunning++;
    this.#refill ??= setTimeout(() => {
      this.#refill = undefined;
      this.#spent = 0;
      this.#wake();
    }, this.#pause);
    return this.#repeats.shift();
  }

  finished(lane: Lane, settled: boolean): void {
    if (lane.redeliveries === 0) return;
    this.#repeatsRunning--;
    if (settled && this.#spent > 0) this.#spent--;
  }

  close(): void {
    clearTimeout(this.#refill);
    this.#untried = new Turns();
    this.#repeats = new Turns();
  }
}
