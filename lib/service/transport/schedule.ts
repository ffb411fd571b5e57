// SPDX-License-Identifier: MIT

// Picks which of the ready lanes runs next. Every message gets its first try at
// once, and only repeats that fail are rationed. So a database that is down
// sees its usual traffic, and one ration for each pause.

import { Queue } from "./queue.ts";

export interface Ready {
  /** How often its first job has failed. Above 0, running it is a repeat. */
  redeliveries: number;
}

/** Where a message comes from: the source, or a wait queue. */
export type Kind = "fresh" | "deferred";

/** Two queues that take turns, so that neither can keep the other waiting. */
class Turns<T> {
  readonly left: Queue<T> = new Queue();
  readonly right: Queue<T> = new Queue();
  #rightIsNext = false;

  get size(): number {
    return this.left.size + this.right.size;
  }

  shift(): T | undefined {
    if (this.right.size === 0) return this.left.shift();
    this.#rightIsNext = !this.#rightIsNext || this.left.size === 0;
    return (this.#rightIsNext ? this.right : this.left).shift();
  }
}

/** What waits for its first try. A due retry never waits for a whole backlog. */
export class Untried<T> extends Turns<T> {
  push(item: T, kind: Kind): void {
    (kind === "fresh" ? this.left : this.right).push(item);
  }
}

/** Lanes whose job has failed. First repeats take turns with later ones. */
class Repeats<Lane extends Ready> extends Turns<Lane> {
  /** Only the newest `room` count as first, so that none waits behind a crowd. */
  push(lane: Lane, room: number): void {
    const { left: first, right: later } = this;
    (lane.redeliveries === 1 ? first : later).push(lane);
    if (first.size > room) later.push(first.shift()!);
  }
}

export class Schedule<Lane extends Ready> {
  readonly #pause: number;
  readonly #wake: () => void;
  /** How many repeats may fail in one pause. */
  readonly #ration: number;
  /** How many may run at once. They may be slow to fail, so not all. */
  readonly #share: number;
  #untried = new Untried<Lane>();
  #repeats = new Repeats<Lane>();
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

  pushUntried(lane: Lane, kind: Kind): void {
    this.#untried.push(lane, kind);
  }

  pushRepeat(lane: Lane): void {
    // First repeats get every other turn, and so half of the ration.
    this.#repeats.push(lane, this.#ration / 2);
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
    this.#untried = new Untried();
    this.#repeats = new Repeats();
  }
}
