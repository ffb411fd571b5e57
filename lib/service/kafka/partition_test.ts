// SPDX-License-Identifier: MIT

import { Buffer } from "node:buffer";
import { assertEquals } from "@std/assert";
import type { KafkaMessage } from "kafkajs";
import { Partition } from "./partition.ts";

const recordsOf = (values: string): KafkaMessage[] =>
  [...values].map((value, offset) => ({
    offset: `${offset}`,
    timestamp: "1000",
    attributes: 0,
    key: null,
    value: Buffer.from(value),
    headers: {},
  }));

/** A partition that has fetched these values, and what it has released. */
function fetching(values: string, records?: KafkaMessage[]) {
  const due: KafkaMessage[] = [];
  const place = { topic: "t", partition: 0 };
  const partition = new Partition(place, 0, { records }, (r) => due.push(r));
  partition.take(recordsOf(values), 0, values.length);
  return { partition, due, values: due.map(({ value }) => value).join("") };
}

function uncommitted(values: string): KafkaMessage[] {
  const { partition, due } = fetching(values);
  for (const record of due) partition.settle(record);
  return partition.close();
}

Deno.test("what was settled and not committed doesn't run again", () => {
  const { partition, values } = fetching("abcd", uncommitted("abc"));
  assertEquals([values, partition.toCommit().offset], ["d", "3"]);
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
