// SPDX-License-Identifier: MIT

// Between kafkajs's records and the pump's envelopes.

import { Buffer, isUtf8 } from "node:buffer";
import type { KafkaMessage, Message } from "kafkajs";
import type { Envelope } from "../lib/pump.ts";
import { asText } from "../lib/text.ts";

interface Placed {
  topic: string;
  partition: number;
  record: KafkaMessage;
}

export function toEnvelope({ topic, partition, record }: Placed): Envelope {
  const { MessageId, ...headers }: Envelope["headers"] = record.headers ?? {};
  for (const name in headers) {
    // kafkajs gives a header named "constructor" Object's own as a first value.
    const value = headers[name];
    if (!Array.isArray(value) || !(name in Object.prototype)) continue;
    headers[name] = value.length === 2 ? value[1] : value.slice(1);
  }
  return {
    id: asText(MessageId ?? "") || `${topic}-${partition}-${record.offset}`,
    body: record.value,
    key: record.key ?? undefined,
    // An id that isn't plain UTF-8 would be altered, so its bytes go along too.
    headers: isText(MessageId) ? headers : { ...headers, MessageId },
  };
}

export function toRecord({ id, body, key, headers }: Envelope): Message {
  const all = Object.entries<unknown>({ MessageId: id, ...headers })
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => [name, [value].flat().map(toBuffer)]);
  return {
    key: key && toBuffer(key),
    value: body && toBuffer(body),
    headers: Object.fromEntries(all),
  };
}

/** Adds where the record was first read. A later copy keeps what it has. */
export function withOrigin(
  copy: Envelope,
  { topic, partition, record }: Placed,
  source: string,
): Envelope {
  if (topic !== source) return copy;
  const origin = {
    OriginalPartition: partition,
    OriginalOffset: record.offset,
  };
  return { ...copy, headers: { ...copy.headers, ...origin } };
}

function isText(id: unknown): boolean {
  return id == null || (id instanceof Uint8Array && isUtf8(id));
}

// kafkajs can read a null header but can't write one, so that becomes empty.
function toBuffer(value: unknown): Buffer {
  return value instanceof Uint8Array
    ? Buffer.from(value.buffer, value.byteOffset, value.length)
    : Buffer.from(asText(value ?? ""));
}
