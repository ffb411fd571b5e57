// SPDX-License-Identifier: MIT

// Runs messages side by side. Those in one lane run in order, one at a time,
// and one that is not acked holds up its own lane and no other.

import { AsyncResource } from "node:async_hooks";
import { setMaxListeners } from "node:events";
import { setImmediate as breathe } from "node:timers/promises";
import { type Kind, Schedule, Untried } from "./schedule.ts";
import { type Session, within } from "./session.ts";
import type { Stragglers } from "./stragglers.ts";

/** Resolves with false to be run again after the pause. */
export type Job = (
  redeliveries: number,
  signal: AbortSignal,
  wait: Wait,
) => Promise<boolean>;

/** A job that was only out of turn sets `turn`, which ends its pause early. */
export interface Wait {
  turn?: Promise<void>;
}

export interface LanesOptions {
  concurrency: number;
  pause: number;
  grace: number;
  stragglers: Stragglers;
}

interface Lane extends Wait {
  name: string | undefined;
  /** A straggler's lane has none of its own. */
  job: Job | undefined;
  redeliveries: number;
  behind?: Untried<Job>;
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
  /** A worker that an ack starts must not inherit that message's async context. */
  readonly #scope = new AsyncResource("PumpLanes");
  #idle: number;
  #closing?: Promise<void>;

  constructor(session: Session, options: LanesOptions) {
    this.#session = session;
    this.#options = options;
    this.#idle = options.concurrency;
    this.#schedule = new Schedule(options, () => this.#startWorkers());
    setMaxListeners(0, this.#overstayed.signal); // Every handler may listen.
    for (const name of options.stragglers.names()) this.#reserve(name);
    options.stragglers.onFinish = (name) => this.#release(name);
    session.signal.addEventListener("abort", this.#closeWithSession);
    if (session.signal.aborted) this.close();
  }

  /** How many lanes wait for their first try. */
  get backlog(): number {
    return this.#schedule.backlog;
  }

  /** A job with no lane's name gets a lane of its own. */
  add(name: string | undefined, job: Job, kind: Kind = "fresh"): void {
    const known = name === undefined ? undefined : this.#named.get(name);
    if (known) return (known.behind ??= new Untried()).push(job, kind);
    const lane = { name, job, redeliveries: 0, behind: undefined };
    if (name !== undefined) this.#named.set(name, lane);
    this.#schedule.pushUntried(lane, kind);
    this.#startWorkers();
  }

  /**
   * Starts nothing more, and waits for the jobs that are running. After `grace`
   * their signal aborts. After twice `grace` we wait no more, and those that
   * still run are stragglers.
   */
  close(): Promise<void> {
    return this.#closing ??= this.#close();
  }

  #closeWithSession = (): void => this.#session.waitFor(this.close());

  async #close(): Promise<void> {
    const { grace, stragglers } = this.#options;
    const finished = Promise.all([...this.#workers].map(({ done }) => done));
    const finishInTime = () =>
      within(grace, finished).then(() => true, () => false);
    if (!await finishInTime()) {
      this.#overstayed.abort();
      await finishInTime();
    }
    for (const { name, done } of this.#workers) stragglers.add(name, done!);
    for (const timer of this.#pausing) clearTimeout(timer);
    // A straggler keeps us in memory, but must not keep the jobs that waited.
    this.#pausing.clear();
    this.#named.clear();
    this.#schedule.close();
    this.#session.signal.removeEventListener("abort", this.#closeWithSession);
  }

  /** A straggler keeps its lane, and its share of the concurrency. */
  #reserve(name: string | undefined): void {
    this.#idle--;
    if (name === undefined) return;
    this.#named.set(name, { name, job: undefined, redeliveries: 0 });
  }

  #release(name: string | undefined): void {
    if (this.#closing) return;
    this.#idle++;
    if (name !== undefined) this.#moveOn(this.#named.get(name)!);
    this.#startWorkers();
  }

  #startWorkers(): void {
    while (this.#idle > 0 && !this.#closing) {
      const lane = this.#schedule.take();
      if (!lane) return;
      const worker: Worker = { name: undefined, done: undefined };
      this.#idle--;
      this.#workers.add(worker);
      worker.done = this.#scope.runInAsyncScope(this.#work, this, worker, lane);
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
        const settled = await lane.job!(lane.redeliveries, signal, lane);
        worker.name = undefined;
        if (settled) this.#session.progressed = true;
        if (this.#closing) break;
        // A job that was out of turn tried nothing, so it spends no ration.
        this.#schedule.finished(lane, settled || lane.turn !== undefined);
        if (settled) this.#moveOn(lane);
        else this.#hold(lane);
        // Handlers that never wait would starve heartbeats, commits and Ctrl-C.
        if (Date.now() - breathed >= 5) {
          await breathe();
          breathed = Date.now();
        }
        lane = this.#schedule.take();
        this.#startWorkers(); // The job may have made room for a repeat.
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
      this.#schedule.pushUntried(lane, "fresh");
    } else if (lane.name !== undefined) this.#named.delete(lane.name);
  }

  #hold(lane: Lane): void {
    lane.redeliveries++;
    const endPause = (): void => {
      if (!this.#pausing.delete(timer)) return;
      clearTimeout(timer);
      this.#schedule.pushRepeat(lane);
      this.#startWorkers();
    };
    const timer = setTimeout(endPause, this.#options.pause);
    this.#pausing.add(timer);
    lane.turn?.then(endPause);
    lane.turn = undefined;
  }
}
