// SPDX-License-Identifier: MIT

// Runs messages side by side. Those in one lane run in order, one at a time,
// and one that is not acked holds up its own lane and no other.

import { setMaxListeners } from "node:events";
import { setImmediate as breathe } from "node:timers/promises";
import { Schedule, Turns } from "./schedule.ts";
import { type Session, within } from "./session.ts";

/** Resolves with false to be run again after the pause. */
export type Job = (
  redeliveries: number,
  signal: AbortSignal,
) => Promise<boolean>;

export interface LanesOptions {
  concurrency: number;
  pause: number;
  grace: number;
  /** Once it aborts, `close` waits for every job, however long that takes. */
  signal: AbortSignal;
  /**
   * The jobs that earlier Lanes closed without, and their lanes' names. Each
   * keeps its lane and its share of the concurrency for as long as it runs.
   */
  stragglers: Map<Promise<unknown>, string | undefined>;
}

interface Lane {
  name: string | undefined;
  /** A straggler's lane has none of its own. */
  job: Job | undefined;
  redeliveries: number;
  behind?: Turns<Job>;
}

interface Worker {
  /** The name of the lane whose job it is running. */
  name?: string;
  done?: Promise<void>;
}

export class Lanes {
  readonly #session: Session;
  readonly #options: LanesOptions;
  readonly #schedule: Schedule<Lane>;
  readonly #named = new Map<string, Lane>();
  readonly #pausing = new Set<ReturnType<typeof setTimeout>>();
  readonly #workers = new Set<Worker>();
  readonly #overstayed = new AbortController();
  #idle: number;
  #closing?: Promise<void>;

  constructor(session: Session, options: LanesOptions) {
    this.#session = session;
    this.#options = options;
    this.#idle = options.concurrency;
    this.#schedule = new Schedule(options, () => this.#startWorkers());
    setMaxListeners(0, this.#overstayed.signal); // Every handler may listen.
    for (const [done, name] of options.stragglers) this.#keepPlace(name, done);
    session.signal.addEventListener("abort", this.#closeWithSession);
    if (session.signal.aborted) this.close();
  }

  /** How many lanes wait for nothing but a free handler. */
  get backlog(): number {
    return this.#schedule.backlog;
  }

  /** A job with no lane's name gets a lane of its own. */
  add(name: string | undefined, job: Job, retry = false): void {
    const known = name === undefined ? undefined : this.#named.get(name);
    if (known) return (known.behind ??= new Turns()).push(job, retry);
    const lane = { name, job, redeliveries: 0, behind: undefined };
    if (name !== undefined) this.#named.set(name, lane);
    this.#schedule.push(lane, retry);
    this.#startWorkers();
  }

  /**
   * Starts nothing more, and waits for the jobs that are running. After `grace`
   * their signal aborts. After as long again we wait no more, unless the
   * receiver is stopping.
   */
  close(): Promise<void> {
    return this.#closing ??= this.#close();
  }

  #closeWithSession = (): void => this.#session.waitFor(this.close());

  async #close(): Promise<void> {
    const { grace, signal, stragglers } = this.#options;
    const finished = Promise.all([...this.#workers].map(({ done }) => done));
    const finishInTime = () =>
      within(grace, finished).then(() => true, () => false);
    if (!await finishInTime()) {
      this.#overstayed.abort();
      if (!await finishInTime() && signal.aborted) await finished;
    }
    for (const { name, done } of this.#workers) {
      stragglers.set(done!, name);
      done!.then(() => stragglers.delete(done!));
    }
    for (const timer of this.#pausing) clearTimeout(timer);
    this.#schedule.close();
    this.#session.signal.removeEventListener("abort", this.#closeWithSession);
  }

  #keepPlace(name: string | undefined, done: Promise<unknown>): void {
    const lane = { name, job: undefined, redeliveries: 0, behind: undefined };
    if (name !== undefined) this.#named.set(name, lane);
    this.#idle--;
    done.then(() => {
      this.#idle++;
      this.#moveOn(lane);
      this.#startWorkers();
    });
  }

  #startWorkers(): void {
    while (this.#idle > 0 && !this.#closing) {
      const lane = this.#schedule.take();
      if (!lane) return;
      const worker: Worker = { name: undefined, done: undefined };
      this.#idle--;
      this.#workers.add(worker);
      worker.done = this.#work(worker, lane);
    }
  }

  async #work(worker: Worker, first: Lane): Promise<void> {
    await Promise.resolve(); // No job runs inside `add`.
    this.#session.announce();
    const { signal } = this.#overstayed;
    let breathed = 0; // Early, so that the next fetch leaves while we work.
    try {
      for (let lane: Lane | undefined = first; lane && !this.#closing;) {
        worker.name = lane.name;
        const settled = await lane.job!(lane.redeliveries, signal);
        worker.name = undefined;
        if (settled) this.#session.progressed = true;
        if (this.#closing) break;
        this.#schedule.finished(lane, settled);
        if (settled) this.#moveOn(lane);
        else this.#hold(lane);
        // Handlers that never wait would starve heartbeats, commits and Ctrl-C.
        if (Date.now() - breathed >= 5) {
          await breathe();
          breathed = Date.now();
        }
        lane = this.#schedule.take();
        this.#startWorkers(); // A success may have lifted the brake.
      }
    } catch (error) {
      this.#session.fail(error);
    }
    this.#workers.delete(worker);
    this.#idle++;
  }

  #moveOn(lane: Lane): void {
    const next = lane.behind?.shift();
    if (next) {
      lane.job = next;
      lane.redeliveries = 0;
      this.#schedule.push(lane, false);
    } else if (lane.name !== undefined) this.#named.delete(lane.name);
  }

  #hold(lane: Lane): void {
    lane.redeliveries++;
    const timer = setTimeout(() => {
      this.#pausing.delete(timer);
      this.#schedule.push(lane, true);
      this.#startWorkers();
    }, this.#options.pause);
    this.#pausing.add(timer);
  }
}
