// SPDX-License-Identifier: MIT

// The records that a receiver has fetched from one partition and not settled.
// Kafka still has them all: the committed offset is at or before the first.

import { Queue } from "../../transport/queue.ts";
import type { FetchedRecord } from "../client/fetched-record.ts";
import type { TopicPartition } from "../client/log.ts";
import { type Commit, fits } from "./commits.ts";
import { Progress } from "./progress.ts";

export class Partition implements TopicPartition {
  readonly topic: string;
  readonly partition: number;
  readonly progress: Progress = new Progress();
  /** The offset that the next fetch asks for. */
  next: number;
  /** The offset of the group's commit. Below 0, it has none. */
  committed = -1;
  /** Whether there is progress that has not been committed. */
  moved = true;
  /** About what its records take in memory. */
  weight = 0;
  takenAt = 0;
  /** Time spent fetching in vain, though it has lag. */
  stalledFor = 0;

  readonly #delay: number;
  readonly #run: (record: FetchedRecord) => void;
  #checkpoint: Commit["checkpoint"];
  #waiting = new Queue<{ record: FetchedRecord; due: number }>();
  #timer?: ReturnType<typeof setTimeout>;
  /** Every record before this offset has been given to `run`… */
  #releasedTo: number;
  /** …and this many of them are not settled. */
  #released = 0;

  /** It starts after all that the `commits` have settled. */
  constructor(
    commits: Commit[],
    delay: number,
    run: (record: FetchedRecord) => void,
  ) {
    this.topic = commits[0].topic;
    this.partition = commits[0].partition;
    this.#delay = delay;
    this.#run = run;
    for (const { offset, settled, checkpoint } of commits) {
      this.progress.add(0, offset);
      for (const [from, to] of settled) this.progress.add(from, to);
      if (checkpoint) this.#keepFurthest(checkpoint);
    }
    this.next = this.#releasedTo = this.progress.offset;
  }

  get unsettled(): number {
    return this.#released + this.#waiting.size;
  }

  /** Takes the records before `to`, or as many as fill the `room`. */
  take(records: FetchedRecord[], to: number, room = Infinity): FetchedRecord[] {
    const taken: FetchedRecord[] = [];
    const full = this.weight + room;
    this.takenAt = Date.now();
    this.next = to;
    for (const record of records) {
      if (this.progress.has(record.offset)) continue;
      if (this.weight >= full) {
        this.next = record.offset;
        break;
      }
      // Both times are rounded down, and the writer's clock may be ahead.
      const due = Math.min(record.timestamp, this.takenAt) + 1 + this.#delay;
      this.#waiting.push({ record, due });
      this.weight += weightOf(record);
      taken.push(record);
    }
    this.next = this.progress.firstUnsettledFrom(this.next);
    const last = taken.at(-1);
    if (last) {
      const { offset } = last;
      this.#keepFurthest({ offset, fingerprint: last.fingerprint() });
    }
    this.moved = true;
    this.#release();
    return taken;
  }

  settle(record: FetchedRecord): void {
    this.progress.add(record.offset, record.offset + 1);
    this.weight -= weightOf(record);
    this.#released--;
    this.moved = true;
    this.#release();
  }

  toCommit(): Commit {
    const { topic, partition, progress: { offset, ranges } } = this;
    const settled = ranges.slice(1);
    return { topic, partition, offset, settled, checkpoint: this.#checkpoint };
  }

  /** Forgets the records that wait. Those that run may still be settled. */
  close(): void {
    clearTimeout(this.#timer);
    this.#waiting = new Queue();
    this.next = this.#releasedTo;
  }

  #keepFurthest(checkpoint: NonNullable<Commit["checkpoint"]>): void {
    if (checkpoint.offset < (this.#checkpoint?.offset ?? 0)) return;
    this.#checkpoint = checkpoint;
  }

  /** Runs what is due, but only as far as a commit could describe. */
  #release(): void {
    const { progress } = this;
    while (true) {
      const { first } = this.#waiting;
      const offset = first?.record.offset ?? this.next;
      // Markers, aborted records and compacted ones leave nothing to settle.
      progress.add(this.#releasedTo, offset);
      this.#releasedTo = offset;
      if (!first) return;
      const runs = progress.rangesBefore(offset + 1) - 1;
      if (!fits(offset - progress.offset, this.#released + 1, runs)) return;
      const msUntilDue = this.#delay &&
        Math.min(first.due - Date.now(), this.#delay);
      if (msUntilDue > 0) {
        clearTimeout(this.#timer);
        this.#timer = setTimeout(() => this.#release(), msUntilDue);
        return;
      }
      this.#waiting.shift();
      this.#releasedTo++;
      this.#released++;
      this.#run(first.record);
    }
  }
}

const weightOf = (record: FetchedRecord): number => 900 + record.size;
