// SPDX-License-Identifier: MIT

// Between kafkajs's records and the pump's envelopes.

import type { Buffer } from "node:buffer";
import type { IHeaders, KafkaMessage, Message } from "kafkajs";
import type { Envelope } from "../lib/pump.ts";
import { asBuffer, asText } from "../lib/text.ts";

interface Placed {
  topic: string;
  partition: number;
  record: KafkaMessage;
}

export function toEnvelope({ topic, partition, record }: Placed): Envelope {
  const { MessageId, ...headers }: Envelope["headers"] = record.headers ?? {};
  const id = asText(MessageId ?? "");
  // An id that isn't one piece of UTF-8 is altered as text, so its bytes stay
  // too.
  if (Array.isArray(MessageId) || id.includes("\uFFFD")) {
    headers.MessageId = MessageId;
  }
  return {
    id: id || `${topic}-${partition}-${record.offset}`,
    body: record.value,
    key: record.key ?? undefined,
    headers,
  };
}

export function toRecord({ id, body, key, headers }: Envelope): Message {
  const all: Record<string, unknown> = { MessageId: id, ...headers };
  for (const [name, value] of Object.entries(all)) {
    if (value === undefined) delete all[name];
    else if (Array.isArray(value)) all[name] = value.map(toHeader);
    else all[name] = toHeader(value);
  }
  return {
    key: key && asBuffer(key),
    value: body && asBuffer(body),
    headers: all as IHeaders,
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

// kafkajs can read a null header but can't write one, so that becomes empty.
function toHeader(value: unknown): Buffer | string {
  return value instanceof Uint8Array ? asBuffer(value) : asText(value ?? "");
}
