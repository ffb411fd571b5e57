// SPDX-License-Identifier: MIT

// The records that a receiver has fetched from one partition and not settled.
// Kafka still has them all: the committed offset is at or before the first.

import { Queue } from "../../transport/queue.ts";
import type { Commit } from "./commits.ts";
import type { FetchedRecord } from "../client/fetched-record.ts";
import type { Landmark, TopicPartition } from "../client/log.ts";
import type { Answer } from "../client/membership.ts";
import { Progress } from "./progress.ts";

/** What was settled before we got the partition. */
export interface Before {
  commit?: Commit;
  /** By this receiver, which then could not commit them. */
  records?: FetchedRecord[];
}

/** Past this many bytes, and twice the concurrency in records, it is full. */
const ROOM = 2 ** 20;

/** About what a record takes in memory. */
const weightOf = (record: FetchedRecord): number => 900 + record.size;

/** A record that waits for longer than this many fetches lets go of its own. */
const FETCHES_KEPT = 2;

export class Partition implements TopicPartition {
  readonly topic: string;
  readonly partition: number;
  /** Whether there is progress that has not been committed. */
  moved = false;
  /** The furthest record that we have seen, or that the last commit names. */
  landmark?: Landmark;

  readonly #delay: number;
  readonly #onDue: (record: FetchedRecord) => void;
  readonly #progress: Progress;
  /** The `records` that were settled before, until we fetch them again. */
  readonly #earlier: Map<number, FetchedRecord>;
  readonly #uncommitted: FetchedRecord[] = [];
  readonly #waiting = new Queue<{ record: FetchedRecord; due: number }>();
  #lastFetches: FetchedRecord[][] = [];
  #timer?: ReturnType<typeof setTimeout>;
  #inCommit = 0;
  #weight = 0;
  #active = false;
  #activeAt = 0;

  constructor(
    { topic, partition }: TopicPartition,
    delay: number,
    { commit, records = [] }: Before,
    onDue: (record: FetchedRecord) => void,
  ) {
    this.topic = topic;
    this.partition = partition;
    this.landmark = commit?.landmark;
    this.#delay = delay;
    this.#onDue = onDue;
    this.#progress = new Progress(commit?.settled);
    this.#earlier = new Map(records.map((record) => [record.offset, record]));
  }

  isFull(concurrency: number): boolean {
    return this.#weight >= ROOM && this.#progress.unsettled >= 2 * concurrency;
  }

  /** Whether a record has lately been fetched or settled. */
  isMoving(): boolean {
    if (this.#active) this.#activeAt = Date.now();
    this.#active = false;
    return Date.now() - this.#activeAt < 50;
  }

  take(
    { records, to, landmark }: Pick<Answer, "records" | "to" | "landmark">,
  ): void {
    const now = Date.now();
    for (const record of records) {
      if (!this.#progress.open(record.offset)) continue;
      this.#weight += weightOf(record);
      if (this.#wasSettled(record)) this.settle(record);
      else if (this.#delay === 0) this.#onDue(record);
      else {
        // Both times are rounded down, and the writer's clock may be ahead.
        const due = Math.min(record.timestamp, now) + 1 + this.#delay;
        this.#waiting.push({ record, due });
      }
    }
    this.#progress.passTo(to);
    for (const offset of this.#earlier.keys()) {
      if (offset < to) this.#earlier.delete(offset);
    }
    const known = this.landmark?.fingerprint ? this.landmark.offset : -1;
    if (landmark && landmark.offset > known) this.landmark = landmark;
    this.moved = this.#active = true;
    this.#detachOldest(records);
    this.#release();
  }

  settle(record: FetchedRecord): void {
    this.#progress.settle(record.offset);
    this.#uncommitted.push(record);
    this.#weight -= weightOf(record);
    this.moved = this.#active = true;
    if (this.#weight === 0) this.#lastFetches = [];
  }

  toCommit(): Commit {
    const { topic, partition, landmark } = this;
    const { offset } = this.#progress;
    const settled = this.#progress.ranges();
    this.#inCommit = this.#uncommitted.length;
    return { topic, partition, offset, settled, landmark };
  }

  /** Kafka has taken what `toCommit` last gave. */
  committed(): void {
    this.#uncommitted.splice(0, this.#inCommit);
  }

  /** Stops releasing records. Returns what is settled and not committed. */
  close(): FetchedRecord[] {
    clearTimeout(this.#timer);
    for (const record of this.#uncommitted) record.detach();
    return [...this.#earlier.values(), ...this.#uncommitted];
  }

  /** An offset isn't enough: the topic may have been deleted and made again. */
  #wasSettled(record: FetchedRecord): boolean {
    if (this.#earlier.size === 0) return false;
    const earlier = this.#earlier.get(record.offset);
    return !!earlier && earlier.fingerprint() === record.fingerprint();
  }

  #detachOldest(newest: FetchedRecord[]): void {
    if (this.#weight === 0) return;
    if (this.#lastFetches.push(newest) <= FETCHES_KEPT) return;
    for (const record of this.#lastFetches.shift()!) {
      if (this.#progress.isOpen(record.offset)) record.detach();
    }
  }

  #release(): void {
    clearTimeout(this.#timer);
    while (this.#waiting.first) {
      const early = Math.min(this.#waiting.first.due - Date.now(), this.#delay);
      if (early > 0) {
        this.#timer = setTimeout(() => this.#release(), early);
        return;
      }
      this.#onDue(this.#waiting.shift()!.record);
    }
  }
}
