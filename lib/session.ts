// SPDX-License-Identifier: MIT

// A session is one stretch of listening to a broker. When it breaks we drop it
// whole and open another: the broker still has whatever was not acknowledged.

import { once } from "node:events";
import { errorText } from "./pump.ts";
import type { Running } from "./transport.ts";
import { sleep, within } from "./wait.ts";

export interface Session {
  /** Aborts when the session ends, for whatever reason. */
  signal: AbortSignal;
  /** Says that messages can now arrive. */
  ready(): void;
  /** Ends the session because of trouble with the broker. */
  lose(error: unknown): void;
  /** Runs tasks one at a time. One that throws stops the listener for good. */
  work(task: () => unknown): Promise<void>;
  /** Registers a step to take after the task in hand. */
  onEnd(cleanUp: () => unknown): void;
}

export interface Listener extends Required<Running> {
  broker: string;
  queue: string;
  /** Says why reconnecting can't cure this error, if it can't. */
  incurable(error: unknown): string | undefined;
  /** How long to keep reconnecting, in ms. Default: 5 minutes. */
  patience?: number;
}

/** Opens one session after another until the listener's signal aborts. */
export async function stayConnected(
  { broker, queue, log, signal, incurable, patience = 300_000 }: Listener,
  open: (session: Session) => Promise<void>,
): Promise<void> {
  let downSince: number | undefined;
  while (!signal.aborted) {
    const cause = await runSession(open, signal, () => {
      downSince = undefined;
      log.info(`waiting for messages on ${queue}`);
    });
    if (signal.aborted) return;

    downSince ??= Date.now();
    const down = Date.now() - downSince;
    const verdict = incurable(cause) ??
      (down > patience && `gave up reconnecting: ${errorText(cause)}`);
    if (verdict) throw new Error(`${broker}: ${verdict}`, { cause });
    log.warn(`reconnecting to ${broker}: ${errorText(cause)}`);
    await sleep(Math.min(500 + down / 4, 5000), signal);
  }
}

/** Runs a job that has an end in one session, and throws if that is lost. */
export async function runToEnd(
  job: (session: Session) => Promise<void>,
  stop: AbortSignal,
): Promise<void> {
  const finished = Symbol();
  const why = await runSession(async (session) => {
    await job(session);
    session.lose(finished);
  }, stop);
  if (why !== finished && !stop.aborted) throw why;
}

/** Resolves with why the session ended, or throws what a task threw. */
async function runSession(
  open: (session: Session) => Promise<void>,
  stop: AbortSignal,
  onReady: () => void = () => {},
): Promise<unknown> {
  const ending = new AbortController();
  const { signal } = ending;
  const lose = (error: unknown): void => ending.abort(error);
  const ended = once(signal, "abort");
  stop.addEventListener("abort", lose);
  if (stop.aborted) lose(stop.reason);

  const cleanUps: (() => unknown)[] = [];
  const thrown: unknown[] = [];
  let tasks = Promise.resolve();
  const opening = open({
    signal,
    lose,
    ready: () => signal.aborted || onReady(),
    onEnd: (cleanUp) => cleanUps.unshift(cleanUp),
    work: (task) =>
      tasks = tasks.then(async () => {
        try {
          if (!signal.aborted) await task();
        } catch (error) {
          thrown.push(error);
          lose(error);
        }
      }),
  }).catch(lose);

  await ended;
  stop.removeEventListener("abort", lose);
  await tasks;

  // A broker that is down or busy must not hold up Ctrl-C, so a slow goodbye
  // is left to finish on its own.
  const goodbye = opening.then(async () => {
    for (const step of cleanUps) await Promise.resolve().then(step).catch(noop);
  });
  await within(1200, goodbye).catch(noop);
  if (thrown.length > 0) throw thrown[0];
  return signal.reason;
}

function noop(): void {}
