// SPDX-License-Identifier: MIT

// Between Kafka's records and the pump's envelopes.

import type { Buffer } from "node:buffer";
import type { IHeaders, Message } from "kafkajs";
import {
  type Arrival,
  asBuffer,
  asText,
  countIn,
  type Envelope,
  put,
} from "../../envelope.ts";
import type { FetchedRecord } from "./fetched-record.ts";
import type { TopicPartition } from "./log.ts";

/** Our headers count only in a topic of `copies`: others may forward them. */
export function fromRecord(
  { topic, partition }: TopicPartition,
  record: FetchedRecord,
  copies: boolean,
): Arrival {
  const { key, value, id: given, headers } = record.contents();
  const text = asText(given ?? "");
  // An id that isn't one piece of UTF-8 is altered as text, so its bytes stay.
  if (Array.isArray(given) || text.includes("\uFFFD")) {
    headers.MessageId = given!;
  }
  const id = text || `${topic}-${partition}-${record.offset}`;
  const first = copies ? +asText(headers.OriginalTimestamp) : record.timestamp;
  const timestamp = first >= 0 ? first : undefined;
  return {
    envelope: { id, body: value, key: key ?? undefined, headers, timestamp },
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

export const letterOf = (
  topicPartition: TopicPartition,
  record: FetchedRecord,
): Envelope => fromRecord(topicPartition, record, true).envelope;

export function toRecord({ id, body, key, headers }: Envelope): Message {
  const all: Record<string, unknown> = {};
  // The header gives way to the id, unless it is that id's own bytes.
  const { MessageId: bytes, ...others } = headers;
  const MessageId = bytes !== undefined && asText(bytes) === id ? bytes : id;
  for (const [name, value] of Object.entries({ MessageId, ...others })) {
    if (value === undefined) continue;
    put(all, name, Array.isArray(value) ? value.map(toWire) : toWire(value));
  }
  return {
    key: key && toWire(key),
    value: body && toWire(body),
    headers: all as IHeaders,
  };
}

// kafkajs can't write a null header, so that becomes empty.
function toWire(value: unknown): Buffer | string {
  return value instanceof Uint8Array ? asBuffer(value) : asText(value ?? "");
}
