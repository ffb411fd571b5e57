// SPDX-License-Identifier: MIT

// The records that a receiver has fetched from one partition and not settled.
// Kafka still has them all: the committed offset is at or before the first.

import type { KafkaMessage } from "kafkajs";
import { Queue } from "../transport/queue.ts";
import type { Commit, Place } from "./membership.ts";
import { Progress, type Range, rangesToText } from "./progress.ts";

/** What was settled before, of the records written up to `newest`. */
export interface Settled {
  ranges: Range[];
  newest: number;
}

/** Past this many bytes, and twice the concurrency in records, it is full. */
const ROOM = 2 ** 20;

/** About what a record takes in memory. */
const weightOf = ({ key, value, headers }: KafkaMessage): number => {
  let weight = 900 + (key?.length ?? 0) + (value?.length ?? 0);
  for (const name in headers) weight += headers[name]?.length ?? 0;
  return weight;
};

export class Partition implements Place {
  readonly topic: string;
  readonly partition: number;
  /** Whether there is progress that has not been committed. */
  moved = false;

  readonly #delay: number;
  readonly #onDue: (record: KafkaMessage) => void;
  readonly #progress: Progress;
  readonly #inheritedUpTo: number;
  readonly #waiting = new Queue<{ record: KafkaMessage; due: number }>();
  #timer?: ReturnType<typeof setTimeout>;
  #committed = Infinity;
  #end = 0;
  #newest = -1;
  #weight = 0;
  #active = false;
  #activeAt = 0;

  constructor(
    { topic, partition }: Place,
    delay: number,
    before: Settled | undefined,
    onDue: (record: KafkaMessage) => void,
  ) {
    this.topic = topic;
    this.partition = partition;
    this.#delay = delay;
    this.#onDue = onDue;
    this.#progress = new Progress(before?.ranges);
    this.#inheritedUpTo = before?.newest ?? Infinity;
  }

  isFull(concurrency: number): boolean {
    return this.#weight >= ROOM && this.#progress.unsettled >= 2 * concurrency;
  }

  /** Whether a record has lately been fetched or settled. */
  isMoving(): boolean {
    if (this.#active) [this.#active, this.#activeAt] = [false, Date.now()];
    return Date.now() - this.#activeAt < 50;
  }

  /** Returns false, and takes nothing, if Kafka has gone back to the start. */
  take(records: KafkaMessage[], from: number, to: number): boolean {
    if (from < this.#end) return false;
    const now = Date.now();
    for (const record of records) {
      const written = +record.timestamp;
      // It is in a new topic of the same name, of which we know nothing.
      if (written > this.#inheritedUpTo) this.#progress.disinherit();
      this.#newest = Math.max(this.#newest, written);
      if (!this.#progress.open(+record.offset)) continue;
      this.#weight += weightOf(record);
      // Both times are rounded down, and the writer's clock may be ahead.
      const due = Math.min(written, now) + 1 + this.#delay;
      if (this.#delay > 0) this.#waiting.push({ record, due });
      else this.#onDue(record);
    }
    this.#progress.passTo(this.#end = to);
    this.#committed = Math.min(this.#committed, from);
    this.moved = this.#active = true;
    this.#release();
    return true;
  }

  settle(record: KafkaMessage): void {
    this.#progress.settle(+record.offset);
    this.#weight -= weightOf(record);
    this.moved = this.#active = true;
  }

  toCommit(): Commit {
    const { topic, partition } = this;
    const { offset } = this.#progress;
    const metadata = rangesToText(offset, this.#progress.ranges());
    return { topic, partition, offset: `${offset}`, metadata };
  }

  committed({ offset }: Commit): void {
    this.#committed = +offset;
  }

  /** Stops releasing records. Returns what is settled since the last commit. */
  close(): Settled {
    clearTimeout(this.#timer);
    const prefix: Range = [this.#committed, this.#progress.offset];
    return {
      ranges: [prefix, ...this.#progress.ranges()],
      newest: this.#newest,
    };
  }

  #release(): void {
    clearTimeout(this.#timer);
    for (let next; (next = this.#waiting.first);) {
      const early = Math.min(next.due - Date.now(), this.#delay);
      if (early > 0) {
        this.#timer = setTimeout(() => this.#release(), early);
        return;
      }
      this.#onDue(this.#waiting.shift()!.record);
    }
  }
}
