// SPDX-License-Identifier: MIT

// From amqplib's messages to the pump's envelopes.

import { isDeepStrictEqual } from "node:util";
import type { Message } from "amqplib";
import { type Arrival, countIn, type Envelope } from "../envelope.ts";
import { headersOf } from "./headers.ts";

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

// CC and BCC would send a copy to other queues too. The rest is an account of
// this one delivery, and x-death can get a copy dropped as a loop.
const NOT_KEPT =
  /^(B?CC|x-(death|(first|last)-death-.*|(delivery|acquired)-count|pump-.*))$/;

export const OURS =
  /^(ReplayCount|Original(Topic|Exchange|RoutingKey)|Rejection\w+|Handl\w+|CutHeaders)$/;

/** `topic` is the subscription's queue, whichever queue the message was in. */
export function fromMessage(
  topic: string,
  message: Message,
  id?: string,
): Arrival {
  const { content, fields, properties } = message;
  const all = headersOf(message, false);
  const kept = Object.entries(all).filter(([name]) => !NOT_KEPT.test(name));
  const headers = Object.fromEntries(kept);
  const own = isOwn(topic, all, fields);
  const known = own ? all : origin(fields);
  const counted = all["x-acquired-count"] ?? all["x-delivery-count"];
  const envelope: Envelope = {
    id: properties.messageId || (id ?? crypto.randomUUID()),
    body: content,
    headers,
    exchange: known.OriginalExchange as string,
    routingKey: known.OriginalRoutingKey as string,
    deliveries: 1 + (own ? countIn(all["x-pump-deliveries"]) : 0) +
      (fields.redelivered ? countIn(counted) || 1 : 0),
    properties: {},
  };
  for (const name of KEPT) {
    if (properties[name] !== undefined) {
      envelope.properties![name] = properties[name];
    }
  }
  if (kept.some(([, value]) => typeof value !== "string")) {
    const typed = Object.entries(headersOf(message, true)).filter((
      [name, value],
    ) =>
      Object.hasOwn(headers, name) && !OURS.test(name) &&
      !isDeepStrictEqual(value, headers[name])
    );
    if (typed.length > 0) envelope.typedHeaders = Object.fromEntries(typed);
  }
  return {
    envelope,
    handledCount: own ? countIn(all.HandledCount) : 0,
    redeliveries: 0,
    origin: own ? undefined : { ...known, ReplayCount: undefined },
  };
}

function origin(
  { exchange, routingKey }: Message["fields"],
): Envelope["headers"] {
  return { OriginalExchange: exchange, OriginalRoutingKey: routingKey };
}

/** Our headers count only on our own copies: others may forward them. */
function isOwn(
  topic: string,
  headers: Envelope["headers"],
  { exchange, routingKey }: Message["fields"],
): boolean {
  if (headers.OriginalTopic !== topic || exchange !== "") return false;
  return routingKey === `${topic}.dlq` || "x-pump-deliveries" in headers ||
    String(headers["x-first-death-queue"]).startsWith(`${topic}.retry.`) ||
    ("ReplayCount" in headers && !("HandledCount" in headers));
}
