// SPDX-License-Identifier: MIT

// Faults in kafkajs 2.2.4 that no option turns off, mended from inside.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import Broker from "kafkajs/src/broker/index.js";
import ConsumerGroup from "kafkajs/src/consumer/consumerGroup.js";
import Connection from "kafkajs/src/network/connection.js";
import RequestQueue from "kafkajs/src/network/requestQueue/index.js";
import Decoder from "kafkajs/src/protocol/decoder.js";
import Metadata from "kafkajs/src/protocol/requests/metadata/index.js";
import { put } from "../envelope.ts";

/** Replaces a method with one that is given `this` and the original. */
function mend(on: any, name: string, by: (...all: any[]) => unknown): void {
  const original = on[name];
  on[name] = function (given: unknown): unknown {
    return by(this, (other: unknown) => original.call(this, other), given);
  };
}

// With no request waiting, it re-arms a timer with a negative delay, for ever.
mend(RequestQueue.prototype, "scheduleCheckPendingRequests", (queue, arm) => {
  if (queue.pending.length > 0) arm();
});

// It gathers headers in quadratic time, and garbles one named "constructor".
mend(Decoder.prototype, "readVarIntArray", (_, read, reader) => {
  const headers: Record<string, unknown> = {};
  for (const { key, value } of read(reader)) {
    const before = Object.hasOwn(headers, key) ? headers[key] : undefined;
    if (Array.isArray(before)) before.push(value);
    else put(headers, key, before === undefined ? value : [before, value]);
  }
  return { reduce: () => headers };
});

// It lets aborted records through when transactions overlap. We find them as
// Java's consumer does, and mark them as control records, which it hides.
mend(Broker.prototype, "fetch", async (_, fetch, request) => {
  const fetched = await fetch(request);
  for (const data of fetched.responses.flatMap((r: any) => r.partitions)) {
    const starts = data.abortedTransactions?.splice(0) ?? [];
    starts.sort((a: any, b: any) => b.firstOffset - a.firstOffset);
    const aborted = new Set<string>();
    for (const record of starts.length > 0 ? data.messages : []) {
      while (+starts.at(-1)?.firstOffset <= +record.offset) {
        aborted.add(starts.pop().producerId);
      }
      const { producerId, inTransaction } = record.batchContext;
      if (record.isControlRecord) aborted.delete(producerId);
      else record.isControlRecord = inTransaction && aborted.has(producerId);
    }
  }
  return fetched;
});

// Listing the topics fails while any partition of any topic has no leader.
mend(Metadata, "protocol", (_, protocol, version) => (asked: any) => {
  const { request, response } = protocol(version)(asked);
  const lenient = { ...response, parse: (data: any) => Promise.resolve(data) };
  return { request, response: asked.topics.length > 0 ? response : lenient };
});

// Its errors leave out which topic was refused, and the broker's own words.
mend(Connection.prototype, "send", (_, send, call) => {
  const failed = (part: any): unknown =>
    part?.errorCode || part?.topicErrorCode || part?.partitions?.some(failed);
  const parse = async (data: any): Promise<unknown> => {
    try {
      return await call.response.parse(data);
    } catch (error) {
      const part = Object(Object.values(data).flat().find(failed));
      const topic = part.topic ?? part.topicName ?? part.resourceName;
      const refused = { api: call.request.apiName, topic, ...part };
      const inner = Object(error).partitions?.[0]?.error; // It gets rewrapped.
      Object.defineProperty(inner ?? error, "refused", { value: refused });
      throw error;
    }
  };
  return send({
    ...call,
    response: call.response && { ...call.response, parse },
  });
});

// It doesn't say how much it skips when Kafka has deleted unread records.
const OUT_OF_RANGE = "recoverFromOffsetOutOfRange";
mend(ConsumerGroup.prototype, OUT_OF_RANGE, async (group, recover, error) => {
  const { topic, partition } = error;
  const asked = [{ topic, partitions: [{ partition }], fromBeginning: true }];
  const [{ partitions }] = await group.cluster.fetchTopicsOffset(asked);
  const next = group.offsetManager.nextOffset(topic, partition).toString();
  const gone = partitions[0].offset - next;
  const what = `${gone} records of ${topic}, partition ${partition}`;
  if (gone > 0) {
    group.logger.error(`Kafka deleted ${what}, before we read them`);
  }
  return recover(error);
});
