// SPDX-License-Identifier: MIT

// From amqplib's messages to the pump's envelopes.

import { isDeepStrictEqual } from "node:util";
import type { Message } from "amqplib";
import {
  type Arrival,
  asText,
  countIn,
  type Envelope,
  put,
} from "../../envelope.ts";
import { dlqOf } from "../../transport/contract.ts";
import { checkOptions } from "../../transport/options.ts";
import { exactHeaders } from "./headers.ts";

type Table = Envelope["headers"];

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

/** On a message that we moved to the back: its deliveries before that. */
export const DELIVERIES = "x-pump-deliveries";

/**
 * `topic` is the subscription's queue, whichever queue the message was in.
 * `returns` is how often that queue has taken it back. A message with no id
 * gets `newId()`.
 */
export function fromMessage(
  topic: string,
  message: Message,
  returns: number,
  newId: () => string = () => crypto.randomUUID(),
): Arrival {
  const { content, fields, properties } = message;
  const all: Table = properties.headers ?? {};
  const own = isOwn(topic, message);
  const route = own ? all : {
    OriginalExchange: fields.exchange,
    OriginalRoutingKey: fields.routingKey,
  };
  const envelope: Envelope = {
    id: properties.messageId || newId(),
    body: content,
    headers: kept(all),
    exchange: route.OriginalExchange as string | undefined,
    routingKey: route.OriginalRoutingKey as string | undefined,
    deliveries: 1 + returns + (own ? countIn(all[DELIVERIES]) : 0),
    properties: {},
  };
  for (const name of KEPT) {
    if (properties[name] === undefined) continue;
    envelope.properties![name] = properties[name];
  }
  if (mayBeInexact(envelope.headers)) readExactly(message, envelope);
  return {
    envelope,
    handledCount: own ? countIn(all.HandledCount) : 0,
    redeliveries: 0,
    origin: own ? undefined : { ...route, ReplayCount: undefined },
  };
}

/** Refuses a new message's property that would not be stored. */
export function propertiesToSend(given: Table | undefined): Table | undefined {
  if (!given) return;
  // Every message is persistent, whatever this one says.
  checkOptions("properties", given, [
    ...KEPT,
    "expiration",
    "userId",
    "persistent",
  ]);
  return { ...given, expiration: given.expiration?.toString() };
}

function kept(all: Table): Table {
  const headers: Table = {};
  for (const name in all) {
    if (!NOT_KEPT.test(name)) put(headers, name, all[name]);
  }
  return headers;
}

/** Text is read exactly, and the types of our own counts don't matter. */
function mayBeInexact(headers: Table): boolean {
  for (const name in headers) {
    if (typeof headers[name] === "string") continue;
    if (!Number.isSafeInteger(headers[name]) || !OURS.test(name)) return true;
  }
  return false;
}

function readExactly(message: Message, envelope: Envelope): void {
  const headers = kept(exactHeaders(message, "plain"));
  const typed = Object.entries(kept(exactHeaders(message, "typed"))).filter(
    ([name, value]) =>
      !OURS.test(name) && !isDeepStrictEqual(value, headers[name]),
  );
  envelope.headers = headers;
  if (typed.length > 0) envelope.typedHeaders = Object.fromEntries(typed);
}

/** Our headers count only on our own copies: others may forward them. */
function isOwn(topic: string, { fields, properties }: Message): boolean {
  const headers: Table = properties.headers ?? {};
  if (headers.OriginalTopic !== topic || fields.exchange !== "") return false;
  const isLetter = fields.routingKey === dlqOf(topic);
  const wasReplayed = "ReplayCount" in headers && !("HandledCount" in headers);
  const hasWaited = ["x-first-death-queue", "x-last-death-queue"].some((name) =>
    asText(headers[name]).startsWith(`${topic}.retry.`)
  );
  return isLetter || wasReplayed || hasWaited || DELIVERIES in headers;
}
