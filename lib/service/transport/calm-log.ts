// SPDX-License-Identifier: MIT

// Keeps an outage from flooding the log. The first few don't-acks of a spell
// are each logged. After that, one line now and then stands for them all.

import type { Log } from "../report.ts";

const LOGGED_IN_FULL = 5;
const EVERY_MS = 10_000;

export class CalmLog implements Log {
  readonly #log: Log;
  /** Don't-acks in this spell, which ends when there is none for a while. */
  #count = 0;
  #unlogged = 0;
  #lastAt = 0;
  #loggedAt = 0;
  #settledSinceLogged = false;
  #saidOutage = false;

  constructor(log: Log) {
    this.#log = log;
  }

  info(line: string): void {
    this.#log.info(line);
  }

  error(line: string): void {
    this.#log.error(line);
  }

  warn(line: string): void {
    if (line.startsWith("not acked ")) this.#onDontAck(line);
    else this.#log.warn(line);
  }

  onSettled(): void {
    this.#settledSinceLogged = true;
    if (!this.#saidOutage) return;
    this.#saidOutage = false;
    this.#log.info("messages are being settled again");
  }

  #onDontAck(line: string): void {
    const now = Date.now();
    if (now - this.#lastAt > EVERY_MS) this.#count = this.#unlogged = 0;
    this.#lastAt = now;
    this.#count++;
    if (this.#count < LOGGED_IN_FULL) return this.#log.warn(line);
    if (this.#count === LOGGED_IN_FULL) {
      const every = `${EVERY_MS / 1000} s`;
      return this.#sumUp(`${line} (from here on, one such line in ${every})`);
    }
    if (now - this.#loggedAt < EVERY_MS) return void this.#unlogged++;
    this.#saidOutage = !this.#settledSinceLogged;
    const rest = this.#saidOutage ? "nothing is being settled" : "others flow";
    this.#sumUp(`${line} (and ${this.#unlogged} more; ${rest})`);
  }

  #sumUp(line: string): void {
    this.#loggedAt = this.#lastAt;
    this.#unlogged = 0;
    this.#settledSinceLogged = false;
    this.#log.warn(line);
  }
}
