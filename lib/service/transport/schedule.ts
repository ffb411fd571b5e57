// SPDX-License-Identifier: MIT

// Picks which of the lanes that are ready runs next, so that neither a backlog
// nor the keys that fail keep the others waiting.

import { Brake } from "./brake.ts";
import { Queue } from "./queue.ts";

export interface Ready {
  name: string | undefined;
  /** How often its first job has failed. Above 0, running it is a repeat. */
  redeliveries: number;
}

/** Two queues that take turns, so that no backlog keeps a due retry waiting. */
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

/** Its multiples fall evenly over the range from 0 to 1, however many. */
const GOLDEN = 0.618034;

export class Schedule<Lane extends Ready> {
  readonly #concurrency: number;
  readonly #brake: Brake;
  readonly #untried = new Turns<Lane>();
  readonly #repeats = new Queue<Lane>();
  #repeatIsNext = false;
  #repeatsRunning = 0;
  #lastRepeatFailed = false;

  /** `wake` is called when the passing of time lets more lanes run. */
  constructor(of: { concurrency: number; pause: number }, wake: () => void) {
    this.#concurrency = of.concurrency;
    this.#brake = new Brake(of, wake);
  }

  /** How many untried lanes wait for nothing but a free handler. */
  get backlog(): number {
    return this.#brake.allowsCall ? this.#untried.size : 0;
  }

  push(lane: Lane, retry: boolean): void {
    if (lane.redeliveries > 0) this.#repeats.push(lane);
    else this.#untried.push(lane, retry);
  }

  /** Whoever takes a lane must call `finished` when its job has run. */
  take(): Lane | undefined {
    if (!this.#brake.allowsCall) return;
    const lane = this.#takeRepeat() ?? this.#takeUntried();
    if (lane) this.#brake.onCall(lane.redeliveries > 0);
    return lane;
  }

  finished(lane: Lane, settled: boolean): void {
    if (settled) this.#brake.onSuccess();
    else this.#brake.onFailure();
    if (lane.redeliveries === 0) return;
    this.#repeatsRunning--;
    this.#lastRepeatFailed = !settled;
  }

  close(): void {
    this.#brake.close();
  }

  #takeRepeat(): Lane | undefined {
    if (this.#repeats.size === 0 || !this.#brake.allowsRepeat) return;
    const others = this.#untried.size > 0;
    // Repeats that fail may be slow to, so they leave most handlers free.
    const share = Math.ceil(this.#concurrency / (others ? 10 : 2));
    if (this.#lastRepeatFailed && this.#repeatsRunning >= share) return;
    this.#repeatIsNext = !this.#repeatIsNext || !others;
    if (!this.#repeatIsNext) return;
    this.#repeatsRunning++;
    return this.#repeats.shift();
  }

  #takeUntried(): Lane | undefined {
    // A run of keys that fail looks like an outage. So the last of the ration
    // goes to the newest key, and then to keys from all along the line.
    const { fresh } = this.#untried;
    const { overdrawn } = this.#brake;
    if (overdrawn >= 0 && fresh.first?.name !== undefined) {
      const fromEnd = Math.floor((overdrawn * GOLDEN % 1) * fresh.size);
      fresh.swapFirst(fresh.size - 1 - fromEnd);
    }
    return this.#untried.shift();
  }
}
