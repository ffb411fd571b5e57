// SPDX-License-Identifier: MIT

// Between amqplib's messages and the pump's envelopes.

import { Buffer } from "node:buffer";
import type { Message } from "amqplib";
import type { Envelope } from "../lib/pump.ts";

// Not `expiration` or `userId`: a copy would expire, or be refused.
const KEPT = [
  "appId",
  "contentEncoding",
  "contentType",
  "correlationId",
  "priority",
  "replyTo",
  "timestamp",
  "type",
] as const;

// CC and BCC would send a copy to other queues too. The rest is the broker's
// account of the original, and x-death can get a copy dropped as a loop.
const NOT_KEPT =
  /^(B?CC|x-(death|(first|last)-death-.*|(delivery|acquired)-count))$/;

const OURS =
  /^(HandledCount|ReplayCount|OriginalTopic|Rejection\w+|Handl\w+|CutHeaders)$/;

/** amqplib can write 64 KiB of headers. The rest is room for the marker. */
const HEADER_ROOM = 62_000;

export function toEnvelope(
  { content, properties }: Message,
  standInId?: string,
): Envelope {
  const headers = Object.entries(properties.headers ?? {})
    .filter(([name]) => !NOT_KEPT.test(name));
  const kept = KEPT.filter((name) => properties[name] !== undefined)
    .map((name) => [name, properties[name]]);
  return {
    id: properties.messageId || (standInId ?? crypto.randomUUID()),
    body: content,
    headers: Object.fromEntries(headers),
    properties: Object.fromEntries(kept),
  };
}

/**
 * Other clients can send more than amqplib can. A copy must never be refused
 * for that, so we cut what doesn't fit, largest first, and name it in a header.
 */
export function publishable(copy: Envelope): Envelope {
  const cut = sizeOf(copy.headers) > HEADER_ROOM ? overflow(copy.headers) : [];
  const headers = { ...copy.headers };
  for (const name of cut) delete headers[name];

  const properties = { ...copy.properties };
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value !== "string" || isShort(value)) continue;
    delete properties[name];
    cut.push(name);
  }
  if (!isShort(copy.id)) cut.push("messageId");
  if (cut.length > 0) headers.CutHeaders = cut.join(", ").slice(0, 500);
  const id = isShort(copy.id) ? copy.id : copy.id.slice(0, 85);
  return { ...copy, id, headers, properties };
}

/** The headers that are left over once ours, then the smallest, have room. */
function overflow(headers: Envelope["headers"]): string[] {
  const sized = Object.entries(headers).map(([name, value]) => {
    const size = sizeOf({ [name]: value });
    return { name, size, rank: OURS.test(name) && size < 4000 ? 0 : size };
  });
  let used = 0;
  return sized.sort((a, b) => a.rank - b.rank)
    .filter(({ size }) => (used += size) > HEADER_ROOM)
    .map(({ name }) => name);
}

/** Names and properties hold 255 bytes; invalid UTF-8 grows when it is read. */
function isShort(text: string): boolean {
  return Buffer.byteLength(text) <= 255;
}

/** At least the size of a value in an AMQP table. */
function sizeOf(value: unknown, depth = 0): number {
  if (typeof value === "string" || value instanceof Uint8Array) {
    return 5 + Buffer.byteLength(value);
  }
  if (typeof value !== "object" || value === null) return 9;
  if (depth > 500) return Infinity;
  let size = depth === 0 ? 0 : 5;
  for (const [name, inner] of Object.entries(value)) {
    if (!isShort(name)) return Infinity;
    if (!Array.isArray(value)) size += 1 + Buffer.byteLength(name);
    size += sizeOf(inner, depth + 1);
  }
  return size;
}
