// SPDX-License-Identifier: MIT

// The partitions that a receiver has from one join to the next, and how much of
// each it may keep in memory.

import type { FetchedRecord } from "../client/fetched-record.ts";
import { inWords, nameOf } from "../client/log.ts";
import type { Answer, FetchPlan } from "../client/membership.ts";
import type { Partition } from "./partition.ts";
import type { Reading } from "./reading.ts";

// A partition, or the whole receiver, is full at this weight. But it always has
// room for twice the concurrency in records.
const PARTITION_ROOM = 2 ** 20;
const RECEIVER_ROOM = 48 * 2 ** 20;

/** A full receiver shares this out, so that no partition blocks another. */
const RESERVE = 8 * 2 ** 20;

/** A record that waits for longer than this many fetches lets go of its own. */
const FETCHES_KEPT = 4;

const STALL_MS = 30_000;

export class Assignment {
  readonly partitions: Partition[];
  readonly #byName: Map<string, Partition>;
  readonly #reading: Reading;
  #lastFetches: Map<Partition, FetchedRecord[]>[] = [];

  constructor(partitions: Partition[], reading: Reading) {
    this.partitions = partitions;
    this.#byName = new Map(partitions.map((each) => [nameOf(each), each]));
    this.#reading = reading;
  }

  /** `backlog` is how many records wait for nothing but a free handler. */
  plan(backlog: number): FetchPlan {
    const { topic, concurrency } = this.#reading;
    const share = this.#share();
    // With work enough for every handler, only retries need fetching.
    const busy = backlog > (share ? 0 : Math.max(1000, 2 * concurrency));
    const plan: FetchPlan = { wanted: [], wait: Infinity };
    for (const partition of this.partitions) {
      const full = share
        ? partition.weight >= share
        : this.#fill([partition], PARTITION_ROOM);
      if (full || busy && partition.topic === topic) {
        // The longer it has been left out, the less likely it is wanted soon.
        const since = Date.now() - partition.takenAt;
        plan.wait = Math.min(plan.wait, Math.max(1, Math.floor(since / 8)));
      } else plan.wanted.push(partition);
    }
    if (this.partitions.every((p) => p.weight === 0)) this.#lastFetches = [];
    return plan;
  }

  take(answers: Answer[], waited: number): void {
    const room = this.#share();
    const taken = new Map<Partition, FetchedRecord[]>();
    for (const answer of answers) {
      const { records, from, to } = answer;
      const partition = this.#byName.get(nameOf(answer))!;
      // A partition whose leader is moving can be fetched from two brokers.
      if (from !== partition.next) continue;
      this.#watchForStall(partition, answer, waited);
      if (to > from) taken.set(partition, partition.take(records, to, room));
    }
    if (taken.size === 0) return;
    if (this.#lastFetches.push(taken) <= FETCHES_KEPT) return;
    for (const [{ progress }, records] of this.#lastFetches.shift()!) {
      for (const record of records) {
        if (!progress.has(record.offset)) record.detach();
      }
    }
  }

  /** Each partition's part of the reserve, if the receiver is full. */
  #share(): number | undefined {
    if (!this.#fill(this.partitions, RECEIVER_ROOM)) return;
    return Math.min(RESERVE / this.partitions.length, PARTITION_ROOM);
  }

  #fill(partitions: Partition[], room: number): boolean {
    const weight = partitions.reduce((sum, p) => sum + p.weight, 0);
    const records = partitions.reduce((sum, p) => sum + p.unsettled, 0);
    return weight >= room && records >= 2 * this.#reading.concurrency;
  }

  #watchForStall(partition: Partition, answer: Answer, waited: number): void {
    const { from, to, highWatermark: end } = answer;
    const before = partition.stalledFor;
    partition.stalledFor = to === from && end > from ? before + waited : 0;
    if (before >= STALL_MS || partition.stalledFor < STALL_MS) return;
    this.#reading.log.warn(
      `${inWords(answer)}, has not moved from offset ${from} in ` +
        `${STALL_MS / 1000} s, though it ends at ${end}. ` +
        "Look for a producer that has left a transaction open",
    );
  }
}
