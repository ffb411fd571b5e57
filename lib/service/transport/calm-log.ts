// SPDX-License-Identifier: MIT

// Keeps an outage from flooding the log. The first few don't-acks of a spell
// are each logged. After that, one line now and then stands for them all.

import type { Result } from "../pump.ts";
import { type Log, onTopic } from "../report.ts";

const LOGGED_IN_FULL = 5;
const EVERY_MS = 10_000;

export class CalmLog {
  readonly #log: Log;
  readonly #topic: string;
  /** Don't-acks in this spell, which ends when there is none for a while. */
  #count = 0;
  #unlogged = 0;
  #lastAt = 0;
  #loggedAt = 0;
  #settledSinceLogged = false;
  #saidOutage = false;

  constructor(log: Log, topic: string) {
    this.#log = log;
    this.#topic = topic;
  }

  readonly report = (outcome: Result["outcome"], text: string): void => {
    if (outcome === "not acked") this.#onDontAck(text);
    else this.#warn(text);
  };

  onSettled(): void {
    this.#settledSinceLogged = true;
    if (!this.#saidOutage) return;
    this.#saidOutage = false;
    this.#log.info(onTopic("messages are being settled again", this.#topic));
  }

  #onDontAck(line: string): void {
    const now = Date.now();
    if (now - this.#lastAt > EVERY_MS) this.#count = this.#unlogged = 0;
    this.#lastAt = now;
    this.#count++;
    if (this.#count < LOGGED_IN_FULL) return this.#warn(line);
    if (this.#count === LOGGED_IN_FULL) {
      const every = `${EVERY_MS / 1000} s`;
      return this.#sumUp(`${line} (from here on, one such line in ${every})`);
    }
    if (now - this.#loggedAt < EVERY_MS) {
      this.#unlogged++;
      return;
    }
    this.#saidOutage = !this.#settledSinceLogged;
    const rest = this.#saidOutage ? "nothing is being settled" : "others flow";
    this.#sumUp(`${line} (and ${this.#unlogged} more; ${rest})`);
  }

  #sumUp(line: string): void {
    this.#loggedAt = this.#lastAt;
    this.#unlogged = 0;
    this.#settledSinceLogged = false;
    this.#warn(line);
  }

  #warn(text: string): void {
    this.#log.warn(onTopic(text, this.#topic));
  }
}
