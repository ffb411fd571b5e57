// SPDX-License-Identifier: MIT

// The pump as a service runs it: with a wait queue for any delay, a calm log,
// and a report of each outcome and each change of state.

import { type Delivery, pump, type PumpOptions } from "../pump.ts";
import { textOf } from "../report.ts";
import { CalmLog } from "./calm-log.ts";
import { MAX_DELAY, type State } from "./contract.ts";
import { Lanes, type Wait } from "./lanes.ts";
import type { Checked } from "./options.ts";
import { orderedTopics } from "./ordered.ts";
import { OutOfTurn } from "./out-of-turn.ts";
import { type Broker, type Session, stayConnected } from "./session.ts";
import { Stragglers } from "./stragglers.ts";

export class Receiver<T> {
  readonly subscription: Checked<T>;
  readonly #calm: CalmLog;
  readonly #stragglers = new Stragglers();
  /** For the signal that was last asked for, which seldom changes. */
  #options: PumpOptions<T>;
  #state?: State;

  constructor(subscription: Checked<T>) {
    const { topic, parse, tombstone, handler, delays, signal } = subscription;
    this.subscription = subscription;
    orderedTopics.get(handler)?.add(topic);
    this.#calm = new CalmLog(subscription.log, topic);
    this.#options = {
      topic,
      parse,
      tombstone,
      handler,
      concurrency: subscription.concurrency,
      delays,
      roundUp: (delay) => roundUp(delay, delays),
      log: subscription.log,
      report: this.#calm.report,
      signal, // Until the first delivery brings that of its lanes.
      stopping: signal,
    };
  }

  /** Runs a transport's loop, between the first state and the last. */
  async run(loop: () => Promise<void>): Promise<void> {
    this.enter("connecting");
    try {
      await loop().finally(() => this.waitIfStopping());
    } catch (error) {
      this.enter("stopped", error);
      throw error;
    }
    this.enter("stopped");
  }

  /** A stop waits for every handler. An error doesn't, or one could hide it. */
  async waitIfStopping(): Promise<void> {
    if (this.subscription.signal.aborted) await this.#stragglers.finished();
  }

  /** Calls `open` for one session after another, until the receiver stops. */
  stayConnected(
    broker: Broker,
    open: (session: Session) => Promise<void>,
  ): Promise<void> {
    const { topic: queue, log, signal } = this.subscription;
    const onState = (state: State, cause?: unknown) => this.enter(state, cause);
    return stayConnected(broker, { queue, log, signal, onState }, open);
  }

  enter(state: State, cause?: unknown): void {
    if (state === this.#state) return;
    this.#state = state;
    this.#tell(
      "onState failed",
      () => this.subscription.onState?.(state, cause),
    );
  }

  /** They close when the session ends, if they haven't been closed before. */
  lanes(session: Session): Lanes {
    const stragglers = this.#stragglers;
    return new Lanes(session, { ...this.subscription, stragglers });
  }

  /** Resolves with false if the message was not acked, and must come again. */
  async deliver(
    delivery: Delivery & { wait: Wait },
    signal: AbortSignal,
  ): Promise<boolean> {
    const { topic, onOutcome } = this.subscription;
    if (signal !== this.#options.signal) {
      this.#options = { ...this.#options, signal };
    }
    const started = onOutcome ? performance.now() : 0;
    const result = await pump(delivery, this.#options);
    const settled = result.outcome !== "not acked";
    if (settled) this.#calm.onSettled();
    else if (result.error instanceof OutOfTurn) {
      delivery.wait.turn = result.error.turn;
    }
    if (onOutcome) {
      const { envelope: { id }, handledCount, redeliveries } = delivery;
      const attempt = 1 + handledCount + redeliveries;
      const ms = performance.now() - started;
      const outcome = { id, topic, attempt, ...result, ms };
      this.#tell(`onOutcome failed for ${id}`, () => onOutcome(outcome));
    }
    return settled;
  }

  /** A listener's own failure harms no message. */
  async #tell(failure: string, listener: () => unknown): Promise<void> {
    try {
      await listener();
    } catch (error) {
      this.subscription.log.error(`${failure}: ${textOf(error)}`);
    }
  }
}

/**
 * The delay of the wait queue that serves `asked`: one of the subscription's
 * own if that is close, or else one of four steps for each power of ten. Either
 * is at most 1.8 times as long, or 560 ms more.
 *
 * ```ts
 * import { assertEquals } from "@std/assert";
 *
 * assertEquals(roundUp(1234.5, []), 1800);
 * assertEquals(roundUp(1234.5, [2000]), 2000);
 * ```
 */
export function roundUp(asked: number, own: readonly number[]): number {
  const most = Math.max(asked * 1.8, 560);
  const close = own.filter((delay) => delay >= asked && delay <= most);
  if (close.length > 0) return Math.min(...close);
  for (let scale = 10;; scale *= 10) {
    const step = [56, 100, 180, 320].find((n) => n * scale >= asked);
    if (step) return Math.min(step * scale, MAX_DELAY);
  }
}
