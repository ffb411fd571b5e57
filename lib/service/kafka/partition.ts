// SPDX-License-Identifier: MIT

// The records that a receiver has fetched from one partition and not settled.
// Kafka still has them all: the committed offset is at or before the first.

import { isDeepStrictEqual } from "node:util";
import type { KafkaMessage } from "kafkajs";
import { Queue } from "../transport/queue.ts";
import type { Commit, Place } from "./membership.ts";
import { Progress, type Range, rangesToText } from "./progress.ts";

/** What was settled before we got the partition. */
export interface Settled {
  /** As the last commit says. */
  ranges?: Range[];
  /** By this receiver, which then could not commit them. */
  records?: KafkaMessage[];
}

/** Past this many bytes, and twice the concurrency in records, it is full. */
const ROOM = 2 ** 20;

/** About what a record takes in memory. */
const weightOf = ({ key, value, headers }: KafkaMessage): number => {
  let weight = 900 + (key?.length ?? 0) + (value?.length ?? 0);
  for (const name in headers) weight += headers[name]?.length ?? 0;
  return weight;
};

/** An offset isn't enough: the topic may have been deleted and made again. */
const isSame = (a: KafkaMessage, b: KafkaMessage): boolean =>
  (["timestamp", "key", "value", "headers"] as const)
    .every((part) => isDeepStrictEqual(a[part], b[part]));

export class Partition implements Place {
  readonly topic: string;
  readonly partition: number;
  /** Whether there is progress that has not been committed. */
  moved = false;

  readonly #delay: number;
  readonly #onDue: (record: KafkaMessage) => void;
  readonly #progress: Progress;
  /** The `records` that were settled before, until we fetch them again. */
  readonly #earlier: Map<string, KafkaMessage>;
  readonly #uncommitted: KafkaMessage[] = [];
  readonly #waiting = new Queue<{ record: KafkaMessage; due: number }>();
  #timer?: ReturnType<typeof setTimeout>;
  #inCommit = 0;
  #end = 0;
  #weight = 0;
  #active = false;
  #activeAt = 0;

  constructor(
    { topic, partition }: Place,
    delay: number,
    { ranges, records = [] }: Settled,
    onDue: (record: KafkaMessage) => void,
  ) {
    this.topic = topic;
    this.partition = partition;
    this.#delay = delay;
    this.#onDue = onDue;
    this.#progress = new Progress(ranges);
    this.#earlier = new Map(records.map((record) => [record.offset, record]));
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
      if (!this.#progress.open(+record.offset)) continue;
      this.#weight += weightOf(record);
      const earlier = this.#earlier.size > 0 &&
        this.#earlier.get(record.offset);
      // Both times are rounded down, and the writer's clock may be ahead.
      const due = Math.min(+record.timestamp, now) + 1 + this.#delay;
      if (earlier && isSame(earlier, record)) this.settle(record);
      else if (this.#delay > 0) this.#waiting.push({ record, due });
      else this.#onDue(record);
    }
    this.#progress.passTo(this.#end = to);
    for (const at of this.#earlier.keys()) {
      if (+at < to) this.#earlier.delete(at);
    }
    this.moved = this.#active = true;
    this.#release();
    return true;
  }

  settle(record: KafkaMessage): void {
    this.#progress.settle(+record.offset);
    this.#uncommitted.push(record);
    this.#weight -= weightOf(record);
    this.moved = this.#active = true;
  }

  toCommit(): Commit {
    const { topic, partition } = this;
    const { offset } = this.#progress;
    const metadata = rangesToText(offset, this.#progress.ranges());
    this.#inCommit = this.#uncommitted.length;
    return { topic, partition, offset: `${offset}`, metadata };
  }

  /** Kafka has taken what `toCommit` last gave. */
  committed(): void {
    this.#uncommitted.splice(0, this.#inCommit);
  }

  /** Stops releasing records. Returns what is settled and not committed. */
  close(): KafkaMessage[] {
    clearTimeout(this.#timer);
    return [...this.#earlier.values(), ...this.#uncommitted];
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
