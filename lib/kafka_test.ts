// SPDX-License-Identifier: MIT

import { Buffer } from "node:buffer";
import { assertEquals, assertRejects, assertThrows } from "@std/assert";
import type { Batch, KafkaMessage } from "kafkajs";
import {
  checkSafe,
  fromRecord,
  toHeaders,
  UnsafeTopicError,
  withHeartbeats,
} from "./kafka.ts";

const SOURCE = { replicas: 3, "min.insync.replicas": "2" };

Deno.test("a topic that could lose a copy is refused, with the cure", () => {
  checkSafe(
    "t.retry.1000",
    { ...SOURCE, replicas: 2, "retention.ms": "1001" },
    SOURCE,
  );
  const cures = {
    "give it 3 replicas": { replicas: 1 },
    "set its min.insync.replicas to 2": { "min.insync.replicas": "1" },
    "set its cleanup.policy to delete": { "cleanup.policy": "compact,delete" },
    "set its retention.ms to -1": { "retention.ms": "1000" },
  };
  for (const [cure, unsafe] of Object.entries(cures)) {
    const check = () =>
      checkSafe("t.retry.1000", { ...SOURCE, ...unsafe }, SOURCE);
    assertThrows(check, UnsafeTopicError, cure);
  }
});

Deno.test("a DLQ's retention is left to its owner", () => {
  checkSafe("t.dlq", { ...SOURCE, "retention.ms": "604800000" }, SOURCE);
});

Deno.test("redeliveries are counted for each partition", () => {
  const deliveries = [[0, "4"], [1, "4"], [0, "4"], [0, "4"], [0, "5"]];
  const counts = deliveries.map(([partition, offset]) => {
    const batch = { topic: "counted", partition } as Batch;
    return fromRecord("t", batch, { offset } as KafkaMessage).redeliveries;
  });
  assertEquals(counts, [0, 0, 1, 2, 0]);
});

Deno.test("only a record from the source is stamped with its origin", () => {
  const headers = { HandledCount: "2", OriginalOffset: "1", ReplayCount: "9" };
  const record = {
    offset: "7",
    timestamp: "5",
    headers,
  } as unknown as KafkaMessage;
  const from = (topic: string) =>
    fromRecord("t", { topic, partition: 0 } as Batch, record);
  assertEquals(toHeaders(from("t").headers), {
    HandledCount: ["0"],
    MessageId: ["t-0-7"],
    OriginalOffset: ["7"],
    OriginalPartition: ["0"],
    OriginalTimestamp: ["5"],
  });
  assertEquals(from("t.retry.0").headers, {
    ...headers,
    MessageId: "t.retry.0-0-7",
  });
});

Deno.test("headers are put in a form that kafkajs can write", () => {
  const raw = Buffer.of(255);
  assertEquals(toHeaders({ raw, none: null, twice: [raw, null] }), {
    raw: [raw],
    none: [""],
    twice: [raw, ""],
  });
});

const RECORDS = [{ offset: "0" }, { offset: "1" }] as KafkaMessage[];

Deno.test("a rebalance lets a record finish, and stops before the next", async () => {
  const finished: string[] = [];
  const inMidRecord = Promise.withResolvers<void>();
  let beats = 0;
  function heartbeat() {
    if (++beats === 1) return Promise.resolve();
    inMidRecord.resolve();
    return Promise.reject(new Error("rebalancing"));
  }
  async function loop() {
    for await (const { offset } of withHeartbeats(RECORDS, heartbeat)) {
      await inMidRecord.promise;
      finished.push(offset);
    }
  }
  await assertRejects(loop, Error, "rebalancing");
  assertEquals(finished, ["0"]);
});

Deno.test("heartbeats end when the loop is left early", async () => {
  let beats = 0;
  const heartbeat = () => Promise.resolve(void beats++);
  for await (const _ of withHeartbeats(RECORDS, heartbeat)) break;
  await new Promise((wake) => setTimeout(wake, 1100));
  assertEquals(beats, 1);
});
