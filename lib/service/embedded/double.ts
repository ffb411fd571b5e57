// SPDX-License-Identifier: MIT

// In memory the embedded queue is a test double, so a message must look as it
// would on the broker: on Kafka if the subscription has a group, and otherwise
// on RabbitMQ.

import { Buffer } from "node:buffer";
import { type Arrival, asText, type Envelope, put } from "../envelope.ts";

export type Broker = "Kafka" | "RabbitMQ";

export function asOn(
  broker: Broker | undefined,
  topic: string,
  envelope: Envelope,
): Envelope {
  if (!broker) return envelope;
  const { id, body, key, timestamp, ...rest } = envelope;
  if (broker === "RabbitMQ") {
    const { exchange = "", routingKey = topic, properties = {} } = rest;
    // The key stays, for Kafka's group may be left out.
    return { id, body, key, ...rest, exchange, routingKey, properties };
  }
  const headers: Envelope["headers"] = {};
  for (const [name, value] of Object.entries(envelope.headers)) {
    if (name !== "MessageId") put(headers, name, asBytes(value));
  }
  return { id, body, key, headers, timestamp };
}

function asBytes(value: unknown): unknown {
  if (value instanceof Uint8Array) return value;
  if (!Array.isArray(value)) return Buffer.from(asText(value ?? ""));
  return value.length === 1 ? asBytes(value[0]) : value.map(asBytes);
}

/** What a copy says of where its message was first published. */
export function originOn(
  broker: Broker | undefined,
  { timestamp, exchange, routingKey }: Envelope,
  offset: number,
): Arrival["origin"] {
  if (!broker) return {};
  return broker === "Kafka"
    ? {
      OriginalPartition: 0,
      OriginalOffset: offset,
      OriginalTimestamp: timestamp,
    }
    : { OriginalExchange: exchange, OriginalRoutingKey: routingKey };
}
