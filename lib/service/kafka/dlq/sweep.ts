// SPDX-License-Identifier: MIT

// One replay or purge, by whoever holds the DLQ's lock.

import { hasCode } from "../../../kafka.ts";
import type { Envelope } from "../../pump.ts";
import { errorText, type Log } from "../../report.ts";
import type { Pass } from "../../transport/dead-letters.ts";
import type { Mark } from "./mark-set.ts";
import type { Found, TopicReader } from "./reader.ts";
import { letterOf } from "../client/record.ts";
import { markOf, type SettledLetters } from "./settled.ts";

/** A kill can repeat this many replays. */
const REPLAYED_TOGETHER = 10;
const PURGED_TOGETHER = 1000;

export interface SweepOptions {
  reader: TopicReader;
  settled: SettledLetters;
  pass: Pass;
  /** Stores a letter's replay. A purge has none. */
  replay?: (letter: Envelope) => Promise<void>;
  log: Log;
  signal: AbortSignal;
}

export class Sweep {
  /** How many letters have left the DLQ. */
  count = 0;
  readonly #options: SweepOptions;
  #marks: Mark[] = [];
  #replays: Envelope[] = [];
  /** Partitions in which a letter stays. */
  readonly #kept = new Set<number>();
  readonly #cutBefore = new Map<number, number>();

  constructor(options: SweepOptions) {
    this.#options = options;
  }

  async run(): Promise<void> {
    for await (const found of this.#options.reader.read()) {
      await this.#visit(found);
      if (this.#isOver()) break;
    }
    await this.#settleHand();
    await this.#cut();
  }

  #isOver(): boolean {
    return this.#options.signal.aborted || this.#options.pass.enough();
  }

  async #visit(found: Found): Promise<void> {
    const { settled, pass, replay } = this.#options;
    const { partition, records } = found;
    const handful = replay ? REPLAYED_TOGETHER : PURGED_TOGETHER;
    for (const record of records) {
      if (this.#isOver()) return;
      if (!settled.has(found, record)) {
        const letter = letterOf(found, record);
        if (await pass.choose(letter)) {
          this.#marks.push(markOf(found, record));
          if (replay) this.#replays.push(letter);
        } else this.#kept.add(partition);
      }
      if (!this.#kept.has(partition)) {
        this.#cutBefore.set(partition, record.offset + 1);
      }
      if (this.#marks.length >= handful) await this.#settleHand();
    }
  }

  async #settleHand(): Promise<void> {
    const { settled, replay } = this.#options;
    if (this.#marks.length === 0) return;
    if (this.count === 0) await settled.prepare();
    await Promise.all(this.#replays.map((letter) => replay!(letter)));
    await settled.add(this.#marks);
    this.count += this.#marks.length;
    this.#marks = [];
    this.#replays = [];
  }

  async #cut(): Promise<void> {
    const { reader, settled, log } = this.#options;
    try {
      // In a DLQ that has been made again, these offsets hold unseen letters.
      await reader.checkUnchanged();
      await settled.cut(this.#cutBefore);
    } catch (error) {
      const refused = hasCode(error, /AUTHORIZATION/);
      const need = refused ? "the Delete ACL" : "a later run";
      const why = errorText(error);
      log.warn(`settled letters stay on disk, for want of ${need}: ${why}`);
    }
  }
}
