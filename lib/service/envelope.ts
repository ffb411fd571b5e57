// SPDX-License-Identifier: MIT

// A message's bytes and headers, which any program may have written.

import { Buffer } from "node:buffer";
import { inspect } from "node:util";

/** A message as the broker stores it. The manual explains each field. */
export interface Envelope {
  id: string;
  body: Uint8Array | null;
  headers: Record<string, unknown>;
  key?: Uint8Array; // Kafka has these two…
  timestamp?: number;
  exchange?: string; // …and RabbitMQ has the rest.
  routingKey?: string;
  deliveries?: number;
  properties?: Record<string, unknown>;
  typedHeaders?: Record<string, unknown>;
}

export interface Arrival {
  envelope: Envelope;
  handledCount: number; // How often it was deferred.
  redeliveries: number; // How often it was not acked since then.
  origin?: Envelope["headers"]; // For a copy: where it was first published.
}

/** A body, key or header as text: Kafka's are bytes, RabbitMQ's are typed. */
export function asText(value: unknown): string {
  if (typeof value !== "object") return String(value);
  if (value instanceof Uint8Array) return asBuffer(value).toString();
  if (Array.isArray(value) && value.every((v) => v instanceof Uint8Array)) {
    return value.map(asText).join(", "); // Kafka allows a header twice.
  }
  return inspect(value, { breakLength: Infinity });
}

export const asBuffer = (bytes: Uint8Array): Buffer =>
  Buffer.isBuffer(bytes) ? bytes : clone(bytes) as Buffer;

/** Reads one of our counters. Anyone can write a header, so nonsense is 0. */
export const countIn = (header: unknown): number =>
  /^\d{1,9}$/.test(asText(header)) ? Number(asText(header)) : 0;

/** Not structuredClone, which would clone the whole fetch behind a body. */
export function clone<T>(value: T): T {
  if (typeof value !== "object" || value === null) return value;
  if (value instanceof Uint8Array) {
    const bytes = Buffer.allocUnsafe(value.length); // Far quicker than `from`.
    bytes.set(value);
    return bytes as T;
  }
  if (Array.isArray(value)) return value.map(clone) as T;
  const copy = { ...value };
  for (const name in copy) {
    if (typeof copy[name] === "object") copy[name] = clone(copy[name]);
  }
  return copy;
}

/** Like `table[name] = value`, but a header may be named `__proto__`. */
export function put(table: object, name: string, value: unknown): void {
  const open = { enumerable: true, writable: true, configurable: true };
  if (name === "__proto__") {
    Object.defineProperty(table, name, { value, ...open });
  } else (table as Record<string, unknown>)[name] = value;
}
