// SPDX-License-Identifier: MIT

// A session is one stretch of listening to a broker. When it breaks we drop it
// whole and open another: the broker still has whatever was not acknowledged.

import { once } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import { errorText, type Log } from "../report.ts";
import type { State } from "./contract.ts";

/** The broker did not answer, as opposed to answering "no". */
export class UnreachableError extends Error {}

export interface Broker {
  name: string;
  /** Says why reconnecting can't cure this error, if it can't. */
  incurable(error: unknown): string | undefined;
}

export class Session {
  /** Whether a message was settled in it. */
  progressed = false;
  readonly #ending = new AbortController();
  readonly #tasks = new Set<Promise<unknown>>();
  readonly #steps: (() => unknown)[] = [];
  readonly #thrown: unknown[] = [];
  #onReady?: () => void;

  /** Aborts when the session ends, for whatever reason. */
  readonly signal: AbortSignal = this.#ending.signal;

  /** Ends the session because of trouble with the broker. */
  readonly lose = (error: unknown): void => this.#ending.abort(error);

  /** Ends the session for good, with an error of the caller's own. */
  fail(error: unknown): void {
    this.#thrown.push(error);
    this.lose(error);
  }

  /** Says, once, that it is open. A message can come before `open` resolves. */
  announce(): void {
    const onReady = this.#onReady;
    this.#onReady = undefined;
    if (!this.signal.aborted) onReady?.();
  }

  /** Runs a task that the end waits for. If it throws, we stop for good. */
  work(task: () => unknown): Promise<void> {
    this.announce();
    const running = Promise.resolve().then(async () => {
      if (!this.signal.aborted) await task();
    }).catch((error) => this.fail(error));
    this.waitFor(running);
    return running;
  }

  /** Makes the end wait for this, before it takes any of its steps. */
  waitFor(task: Promise<unknown>): void {
    this.#tasks.add(task);
    task.then(() => this.#tasks.delete(task));
  }

  /** Registers a step to take at the end. The last to register goes first. */
  onEnd(step: () => unknown): void {
    this.#steps.unshift(step);
  }

  /** Resolves with why the session ended, or throws what a task threw. */
  async run(
    stop: AbortSignal,
    open: (session: Session) => Promise<void>,
    onReady?: () => void,
  ): Promise<unknown> {
    this.#onReady = onReady;
    const ended = once(this.signal, "abort");
    stop.addEventListener("abort", this.lose);
    if (stop.aborted) this.lose(stop.reason);
    const opening = open(this).then(() => this.announce(), this.lose);

    await ended;
    stop.removeEventListener("abort", this.lose);
    await Promise.all(this.#tasks);
    // A broker that is down must not hold up Ctrl-C, so a slow goodbye is left.
    await within(3000, opening.then(() => this.#takeSteps())).catch(noop);
    if (this.#thrown.length > 0) throw this.#thrown[0];
    return this.signal.reason;
  }

  async #takeSteps(): Promise<void> {
    for (const step of this.#steps) {
      await Promise.resolve().then(step).catch(noop);
    }
  }

  /** Whether it has ended with `fail`. */
  get failed(): boolean {
    return this.#thrown.length > 0;
  }
}

export interface Listener {
  queue: string;
  log: Log;
  signal: AbortSignal;
  onState?: (state: State, cause?: unknown) => void;
}

const STEADY_SHARE = 1 / 30;

/** Opens one session after another until the signal aborts. */
export async function stayConnected(
  { name, incurable }: Broker,
  { queue, log, signal, onState = noop }: Listener,
  open: (session: Session) => Promise<void>,
  patience = 300_000,
): Promise<void> {
  /** A session that has lasted this long has recovered: by default, 10 s. */
  const steadyMs = patience * STEADY_SHARE;
  let downSince: number | undefined;
  while (!signal.aborted) {
    const session = new Session();
    let [readyAt, lostAt] = [Infinity, 0];
    // At once, for running handlers may take a while to finish.
    session.signal.addEventListener("abort", () => {
      lostAt = Date.now();
      const { reason } = session.signal;
      if (signal.aborted || session.failed || incurable(reason)) return;
      onState("reconnecting", reason);
    });
    const cause = await session.run(signal, open, () => {
      readyAt = Date.now();
      log.info(`waiting for messages on ${queue}`);
      onState("receiving");
    });
    if (signal.aborted) return;
    // A join alone is no recovery, for some faults come back after each one.
    const recovered = session.progressed || lostAt - readyAt > steadyMs;
    if (recovered || downSince === undefined) downSince = Date.now();
    const down = Date.now() - downSince;
    const verdict = incurable(cause) ??
      (down > patience && `gave up reconnecting: ${errorText(cause)}`);
    if (verdict) throw new Error(`${name}: ${verdict}`, { cause });
    log.warn(`reconnecting to ${name}: ${errorText(cause)}`);
    await sleep(Math.min(500 + down / 20, 5000), signal);
  }
}

/** Waits 7 s for each address. A first connection is not tried again. */
export function reach<T>(
  broker: Broker,
  addresses: number,
  connecting: Promise<T>,
): Promise<T> {
  return within(7000 * addresses, connecting).catch((cause) => {
    const refusal = broker.incurable(cause);
    if (refusal) throw new Error(`${broker.name}: ${refusal}`, { cause });
    const text = `can't reach ${broker.name}: ${errorText(cause)}`;
    throw new UnreachableError(text, { cause });
  });
}

/** Waits `ms`, or less if the signal aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return delay(ms, undefined, { signal }).catch(noop);
}

/** The promise's result, or an error if it takes longer than `ms`. */
export function within<T>(ms: number, promise: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const late = (): void => reject(new Error(`no answer in ${ms / 1000} s`));
    const timer = setTimeout(late, ms);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/**
 * The same, but the time runs from when the signal aborts. A stalled broker
 * takes minutes to fail a request, and a stop can't wait for that.
 */
export function unlessStalled<T>(
  promise: Promise<T>,
  signal: AbortSignal,
  ms = 3000,
): Promise<T> {
  if (signal.aborted) return within(ms, promise);
  return new Promise((resolve, reject) => {
    const hurry = (): void => void within(ms, promise).catch(reject);
    signal.addEventListener("abort", hurry);
    promise.then(resolve, reject)
      .finally(() => signal.removeEventListener("abort", hurry));
  });
}

export function noop(): void {}
