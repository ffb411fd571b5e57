// SPDX-License-Identifier: MIT

// A session is one stretch of listening to a broker. When it breaks we drop it
// whole and open another: the broker still has whatever was not acknowledged.

import { once } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import type { Log } from "../pump.ts";
import { errorText } from "../report.ts";

/** The broker did not answer, as opposed to answering "no". */
export class UnreachableError extends Error {}

export interface Broker {
  name: string;
  /** Says why reconnecting can't cure this error, if it can't. */
  incurable(error: unknown): string | undefined;
}

export interface Session {
  /** Aborts when the session ends, for whatever reason. */
  signal: AbortSignal;
  /** Ends the session because of trouble with the broker. */
  lose(error: unknown): void;
  /** Runs a task that the end waits for. If it throws, we stop for good. */
  work(task: () => unknown): Promise<void>;
  /** Registers a step to take at the end. The last to register goes first. */
  onEnd(step: () => unknown): void;
}

/** Opens one session after another until the signal aborts. */
export async function stayConnected(
  { name, incurable }: Broker,
  { queue, log, signal }: { queue: string; log: Log; signal: AbortSignal },
  open: (session: Session) => Promise<void>,
  patience = 300_000,
): Promise<void> {
  let downSince: number | undefined;
  while (!signal.aborted) {
    const cause = await runSession(signal, open, () => {
      downSince = undefined;
      log.info(`waiting for messages on ${queue}`);
    });
    if (signal.aborted) return;
    downSince ??= Date.now();
    const down = Date.now() - downSince;
    const verdict = incurable(cause) ??
      (down > patience && `gave up reconnecting: ${errorText(cause)}`);
    if (verdict) throw new Error(`${name}: ${verdict}`, { cause });
    log.warn(`reconnecting to ${name}: ${errorText(cause)}`);
    await sleep(Math.min(500 + down / 4, 5000), signal);
  }
}

/** Resolves with why the session ended, or throws what a task threw. */
export async function runSession(
  stop: AbortSignal,
  open: (session: Session) => Promise<void>,
  onReady: () => void = noop,
): Promise<unknown> {
  const ending = new AbortController();
  const { signal } = ending;
  const lose = (error: unknown): void => ending.abort(error);
  const ended = once(signal, "abort");
  stop.addEventListener("abort", lose);
  if (stop.aborted) lose(stop.reason);

  const steps: (() => unknown)[] = [];
  const thrown: unknown[] = [];
  const tasks = new Set<Promise<void>>();
  let said = false; // A message can come before `open` has resolved.
  const ready = (): unknown =>
    said || signal.aborted || (said = true, onReady());
  function work(task: () => unknown): Promise<void> {
    ready();
    const running = Promise.resolve().then(async () => {
      if (!signal.aborted) await task();
    }).catch((error) => {
      thrown.push(error);
      lose(error);
    }).finally(() => tasks.delete(running));
    tasks.add(running);
    return running;
  }
  const onEnd = (step: () => unknown): unknown => steps.unshift(step);
  const opening = open({ signal, lose, work, onEnd }).then(ready, lose);

  await ended;
  stop.removeEventListener("abort", lose);
  await Promise.all(tasks);
  // A broker that is down must not hold up Ctrl-C, so a slow goodbye is left.
  const goodbye = opening.then(async () => {
    for (const step of steps) await Promise.resolve().then(step).catch(noop);
  });
  await within(3000, goodbye).catch(noop);
  if (thrown.length > 0) throw thrown[0];
  return signal.reason;
}

/** Waits for a first connection, which is not tried again. */
export function reach<T>(broker: Broker, connecting: Promise<T>): Promise<T> {
  return within(7000, connecting).catch((cause) => {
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

export function noop(): void {}
