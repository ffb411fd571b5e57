// SPDX-License-Identifier: MIT

// Reads the answer to a fetch, in the shape that kafkajs gives it. Its own
// reader overflows the stack on a large batch, stalls at a batch that
// compaction has emptied, garbles some header names, and expands any batch
// however large.

import type { Buffer } from "node:buffer";
import { BatchReader } from "./batches.ts";
import { Cursor } from "./cursor.ts";
import type { FetchedRecord } from "./fetched-record.ts";

interface FetchedPartition {
  partition: number;
  errorCode: number;
  highWatermark: string;
  abortedTransactions: { producerId: string; firstOffset: string }[];
  preferredReadReplica: number;
  batches: Buffer | null;
  messages: FetchedRecord[];
}

/** For versions 4 to 11 of the request. */
export async function decodeFetch(
  bytes: Buffer,
  version: number,
): Promise<object> {
  const cursor = new Cursor(bytes);
  const throttled = cursor.int32();
  if (version >= 7) cursor.skip(6); // For fetch sessions, which we don't use.
  const responses = cursor.list(() => ({
    topicName: cursor.text(cursor.int16()),
    partitions: cursor.list(() => readPartition(cursor, version)),
  }));

  const reader = new BatchReader();
  for (const { topicName, partitions } of responses) {
    for (const fetched of partitions) {
      if (!fetched.batches?.length) continue;
      const where = `${topicName}, partition ${fetched.partition}`;
      fetched.messages = await reader.read(fetched.batches, where);
    }
  }
  // Before version 8 it was the broker that waited.
  return { clientSideThrottleTime: version >= 8 ? throttled : 0, responses };
}

function readPartition(cursor: Cursor, version: number): FetchedPartition {
  const partition = cursor.int32();
  const errorCode = cursor.int16();
  const highWatermark = `${cursor.int64()}`;
  cursor.skip(version >= 5 ? 16 : 8); // The last stable and the first offset.
  const abortedTransactions = cursor.list(() => ({
    producerId: cursor.id64(),
    firstOffset: `${cursor.int64()}`,
  }));
  return {
    partition,
    errorCode,
    highWatermark,
    abortedTransactions,
    preferredReadReplica: version >= 11 ? cursor.int32() : -1,
    batches: cursor.view(cursor.int32()),
    messages: [],
  };
}
