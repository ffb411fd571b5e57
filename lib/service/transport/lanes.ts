// SPDX-License-Identifier: MIT

// Runs messages side by side. Those in one lane run in order, one at a time,
// and one that is not acked holds up its own lane and no other.

import { setImmediate } from "node:timers/promises";
import { Queue } from "./queue.ts";
import type { Session } from "./session.ts";

/** Resolves with false to be run again after the pause. */
export type Job = (redeliveries: number) => Promise<boolean>;

interface Lane {
  name: string | undefined;
  job: Job;
  redeliveries: number;
  behind?: Turns<Job>;
}

/** Two queues that take turns, so that no backlog keeps a due retry waiting. */
class Turns<T> {
  readonly #queues = [new Queue<T>(), new Queue<T>()];
  #turn = 0;
  size = 0;

  push(item: T, retry: boolean): void {
    this.#queues[retry ? 1 : 0].push(item);
    this.size++;
  }

  shift(): T | undefined {
    if (this.size === 0) return;
    this.size--;
    this.#turn = 1 - this.#turn;
    return this.#queues[this.#turn].shift() ??
      this.#queues[1 - this.#turn].shift();
  }
}

let breath: Promise<void> | undefined;

/**
 * Lets I/O have a turn. All wait on one timer: with one each, Deno would put
 * its own frames in a handler's stack.
 */
const breathe = (): Promise<void> =>
  breath ??= setImmediate().then(() => breath = undefined);

export class Lanes {
  readonly #session: Session;
  readonly #pause: number;
  readonly #named = new Map<string, Lane>();
  readonly #ready = new Turns<Lane>();
  readonly #pausing = new Set<ReturnType<typeof setTimeout>>();
  readonly #workers = new Set<Promise<void>>();
  #idle: number;
  #closed = false;

  constructor(session: Session, of: { concurrency: number; pause: number }) {
    this.#session = session;
    this.#pause = of.pause;
    this.#idle = of.concurrency;
  }

  /** How many lanes wait for nothing but a free handler. */
  get backlog(): number {
    return this.#ready.size;
  }

  /** A job with no lane's name gets a lane of its own. */
  add(name: string | undefined, job: Job, retry = false): void {
    const known = name === undefined ? undefined : this.#named.get(name);
    if (known) return (known.behind ??= new Turns()).push(job, retry);
    const lane = { name, job, redeliveries: 0, behind: undefined };
    if (name !== undefined) this.#named.set(name, lane);
    this.#offer(lane, retry);
  }

  /** Starts nothing more, and waits for the jobs that are running. */
  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all(this.#workers);
    for (const timer of this.#pausing) clearTimeout(timer);
  }

  #offer(lane: Lane, retry: boolean): void {
    this.#ready.push(lane, retry);
    if (this.#idle === 0) return;
    this.#idle--;
    const worker = this.#session.work(() => this.#work())
      .finally(() => this.#workers.delete(worker));
    this.#workers.add(worker);
  }

  async #work(): Promise<void> {
    const { signal } = this.#session;
    let breathed = 0; // Early, so that the next fetch leaves while we work.
    while (!this.#closed && !signal.aborted) {
      const lane = this.#ready.shift();
      if (!lane) break;
      if (await lane.job(lane.redeliveries)) this.#moveOn(lane);
      else this.#hold(lane);
      // Handlers that never wait would starve heartbeats, commits and Ctrl-C.
      if (Date.now() - breathed < 5) continue;
      await breathe();
      breathed = Date.now();
    }
    this.#idle++;
  }

  #moveOn(lane: Lane): void {
    const next = lane.behind?.shift();
    if (next) {
      lane.job = next;
      lane.redeliveries = 0;
      this.#ready.push(lane, false);
    } else if (lane.name !== undefined) this.#named.delete(lane.name);
  }

  #hold(lane: Lane): void {
    lane.redeliveries++;
    const timer = setTimeout(() => {
      this.#pausing.delete(timer);
      this.#offer(lane, true);
    }, this.#pause);
    this.#pausing.add(timer);
  }
}
