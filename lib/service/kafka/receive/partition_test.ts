// SPDX-License-Identifier: MIT

import { Buffer } from "node:buffer";
import { assert, assertEquals } from "@std/assert";
import { seeded } from "../../../../compose/harness/fakes.ts";
import { Cursor } from "../client/cursor.ts";
import { FetchedRecord } from "../client/fetched-record.ts";
import { type Commit, fromMetadata, toMetadata } from "./commits.ts";
import { Partition } from "./partition.ts";

const context = { producerId: "-1", inTransaction: false };
const start: Commit = { topic: "t", partition: 0, offset: 0, settled: [] };
const upTo = (length: number) => Array.from({ length }, (_, i) => i);

/** It has no key, a value of one letter, and no headers. */
function recordAt(offset: number) {
  const cursor = new Cursor(Buffer.from("\x01\x02a\x00"));
  return new FetchedRecord(offset, 1000, context, cursor, 4);
}

/** A partition, and the records that it has released to be handled. */
function open(...commits: Commit[]) {
  const released: FetchedRecord[] = [];
  const partition = new Partition(commits, 0, (r) => released.push(r));
  return { partition, released };
}

/** What the next owner reads. */
function stored(partition: Partition) {
  const commit = partition.toCommit();
  return fromMetadata(start, commit.offset, toMetadata(commit));
}

Deno.test("through any handovers, no record is skipped and none repeats", () => {
  for (let seed = 1; seed <= 200; seed++) {
    const random = seeded(seed);
    // Gaps stand for compacted records and transaction markers.
    const offsets = upTo(80).filter(() => random() < 0.9);
    const unsettled = new Set(offsets);
    for (let commit = start; unsettled.size > 0;) {
      const { partition, released } = open(commit);
      const end = partition.next + 1 + Math.floor(random() * 60);
      const fetched = offsets.filter((at) => at >= partition.next && at < end);
      partition.take(fetched.map(recordAt), end);
      assertEquals(
        released.map(({ offset }) => offset),
        fetched.filter((at) => unsettled.has(at)),
        `seed ${seed}`,
      );
      const finished = released.filter(() => random() < 0.6);
      for (const record of finished.sort(() => random() - 0.5)) {
        partition.settle(record);
        unsettled.delete(record.offset);
      }
      commit = stored(partition);
      assert(commit.offset <= Math.min(...unsettled), `seed ${seed}`);
    }
  }
});

Deno.test("it releases no more than a commit can describe, whatever is stuck", () => {
  for (const every of [2, 3, 11, 200]) {
    const { partition, released } = open(start);
    partition.take(upTo(every * 1100).map(recordAt), every * 1100);
    const stuck = [];
    for (const record of released) { // Settling one may release more.
      if (record.offset % every === 0) stuck.push(record);
      else partition.settle(record);
    }
    assert(stuck.length > 500 && stuck.length < 1100, `${stuck.length}`);
    assertEquals(stored(partition), partition.toCommit());

    for (const record of stuck) partition.settle(record);
    assert(released.length > stuck.length * every, "it goes on after a cure");
  }
});

Deno.test("a run of unsettled records may break up in the worst way", () => {
  const { partition, released } = open(start);
  partition.take(upTo(5000).map(recordAt), 5000);
  assert(released.length > 1900);
  for (const record of released) {
    if (record.offset % 2 === 1) partition.settle(record);
  }
  assertEquals(stored(partition), partition.toCommit());
});

Deno.test("what either of two commits has settled doesn't run again", () => {
  const { partition, released } = open(
    { ...start, offset: 1, settled: [[3, 5]] },
    { ...start, offset: 2, settled: [[4, 6], [7, 8]] },
  );
  assertEquals(partition.next, 2);
  partition.take(upTo(9).slice(2).map(recordAt), 9);
  assertEquals(released.map(({ offset }) => offset), [2, 6, 8]);
});

Deno.test("records that find no room are fetched again, and not committed", () => {
  const { partition, released } = open(start);
  partition.take(upTo(10).map(recordAt), 12, 2000);
  for (const record of released) partition.settle(record);
  assertEquals([released.length, partition.next], [3, 3]);
  assertEquals([partition.toCommit().offset, partition.weight], [3, 0]);
});

Deno.test("records that it forgets at a close are not taken for settled", () => {
  const { partition, released } = open(start);
  partition.take(upTo(5000).map(recordAt), 5000);
  partition.close();
  for (const record of released) partition.settle(record);
  assertEquals(partition.toCommit().offset, released.length);
  assert(released.length < 5000);
});

Deno.test("what is settled past a stuck record is not fetched again", () => {
  const { partition, released } = open({ ...start, settled: [[1, 500_000]] });
  partition.take(upTo(10).map(recordAt), 10);
  assertEquals([partition.next, released.length], [500_000, 1]);
  assertEquals(stored(partition).settled, [[1, 500_000]]);
  partition.settle(released[0]);
  assertEquals(stored(partition).offset, 500_000);
});
