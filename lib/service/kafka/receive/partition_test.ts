// SPDX-License-Identifier: MIT

import { Buffer } from "node:buffer";
import { assertEquals } from "@std/assert";
import { Cursor } from "../client/cursor.ts";
import { FetchedRecord } from "../client/fetched-record.ts";
import { Partition } from "./partition.ts";

const context = { producerId: "-1", inTransaction: false };

/** Each has no key, a value of one letter, and no headers. */
const recordsOf = (values: string): FetchedRecord[] =>
  [...values].map((value, offset) => {
    const cursor = new Cursor(Buffer.from(`\x01\x02${value}\x00`));
    return new FetchedRecord(offset, 1000, context, cursor, 4);
  });

/** A partition that has fetched these values, and what it has released. */
function fetching(values: string, records?: FetchedRecord[]) {
  const due: FetchedRecord[] = [];
  const topicPartition = { topic: "t", partition: 0 };
  const partition = new Partition(
    topicPartition,
    0,
    { records },
    (r) => due.push(r),
  );
  partition.take({ records: recordsOf(values), to: values.length });
  const released = due.map((record) => record.contents().value).join("");
  return { partition, due, values: released };
}

function uncommitted(values: string): FetchedRecord[] {
  const { partition, due } = fetching(values);
  for (const record of due) partition.settle(record);
  return partition.close();
}

Deno.test("what was settled and not committed doesn't run again", () => {
  const { partition, values } = fetching("abcd", uncommitted("abc"));
  assertEquals([values, partition.toCommit().offset], ["d", 3]);
});

Deno.test("that is remembered until it has been fetched and committed", () => {
  const { partition } = fetching("a", uncommitted("abc"));
  assertEquals(fetching("abcd", partition.close()).values, "d");
});

Deno.test("other records at those offsets and times do run", () => {
  assertEquals(fetching("xyz", uncommitted("abc")).values, "xyz");
});

Deno.test("a commit forgets only what was settled before it", () => {
  const { partition, due } = fetching("ab");
  partition.settle(due[0]);
  partition.toCommit();
  partition.settle(due[1]);
  partition.committed();
  assertEquals(partition.close(), [due[1]]);
});
