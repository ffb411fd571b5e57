// SPDX-License-Identifier: MIT

// Between kafkajs's records and the pump's envelopes.

import type { Buffer } from "node:buffer";
import kafkajs from "kafkajs";
import type { IHeaders, KafkaMessage, Message, Producer } from "kafkajs";
import {
  type Arrival,
  asBuffer,
  asText,
  countIn,
  type Envelope,
  put,
} from "../envelope.ts";
import { explain, hasCode } from "./client.ts";

/** Our headers count only in a topic of `copies`: others may forward them. */
export function fromRecord(
  { topic, partition }: { topic: string; partition: number },
  record: KafkaMessage,
  copies: boolean,
): Arrival {
  const { headers: all = {} } = record;
  const text = asText(all.MessageId ?? "");
  // An id that isn't one piece of UTF-8 is altered as text, so its bytes stay.
  const odd = Array.isArray(all.MessageId) || text.includes("\uFFFD");
  const headers: Envelope["headers"] = {};
  for (const name in all) {
    if (name !== "MessageId" || odd) put(headers, name, all[name]);
  }
  const id = text || `${topic}-${partition}-${record.offset}`;
  const first =
    +(copies ? asText(headers.OriginalTimestamp) : record.timestamp);
  const timestamp = first >= 0 ? first : undefined;
  const key = record.key ?? undefined;
  return {
    envelope: { id, body: record.value, key, headers, timestamp },
    handledCount: copies ? countIn(headers.HandledCount) : 0,
    redeliveries: 0,
    origin: copies ? undefined : {
      OriginalPartition: partition,
      OriginalOffset: record.offset,
      OriginalTimestamp: timestamp,
      ReplayCount: undefined,
    },
  };
}

function toRecord({ id, body, key, headers }: Envelope): Message {
  const all: Record<string, unknown> = { MessageId: id, ...headers };
  for (const [name, value] of Object.entries(all)) {
    if (value === undefined) delete all[name];
    else all[name] = Array.isArray(value) ? value.map(toWire) : toWire(value);
  }
  return {
    key: key && toWire(key),
    value: body && toWire(body),
    headers: all as IHeaders,
  };
}

// kafkajs can read a null header but can't write one, so that becomes empty.
function toWire(value: unknown): Buffer | string {
  return value instanceof Uint8Array ? asBuffer(value) : asText(value ?? "");
}

/** Resolves once every in-sync replica has the copies. */
export async function store(
  producer: Pick<Producer, "send">,
  topic: string,
  ...copies: Envelope[]
): Promise<void> {
  const sent = { topic, messages: copies.map(toRecord), acks: -1 };
  const stored = await producer.send(sent).catch((error) => {
    // The original may have fitted only because its sender compressed it.
    if (!hasCode(error, /MESSAGE_TOO_LARGE/)) throw error;
    const compression = kafkajs.CompressionTypes.GZIP;
    return producer.send({ ...sent, compression });
  }).catch((error) => Promise.reject(explain(error)));
  // kafkajs calls it success if the partitioner chose a missing partition.
  if (stored.length === 0) throw new Error(`${topic} lacks that partition`);
}
