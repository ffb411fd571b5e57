// SPDX-License-Identifier: MIT

// A message's properties and headers must fit one frame, or RabbitMQ drops the
// connection. Other clients can send more than we can, and a copy must never be
// refused for that.

import { Buffer } from "node:buffer";
import { asText, type Envelope } from "../../envelope.ts";
import type { Route } from "./confirms.ts";
import { MAX_DEPTH, toWrite } from "./headers.ts";
import { OURS, propertiesToSend } from "./message.ts";

type Table = Envelope["headers"];

/** amqplib can write 64 KiB of headers. */
const MAX_HEADERS = 63_000;
/** A frame's own fields, and the properties that have a fixed size. */
const FRAME_OVERHEAD = 40;
/** What a copy leaves free: for `CutHeaders`, and for the mark of a renewal. */
const RESERVE = 1000;
const MAX_CUT_NAMES = 500;

/** Refuses a new message that doesn't fit, for its sender can mend it. */
export function checkedToFit(
  { exchange, routingKey }: Route,
  given: Envelope,
  frameMax: number,
): Envelope {
  if (!isShort(exchange) || !isShort(routingKey) || !isShort(given.id)) {
    throw new RangeError(
      "a name, routing key or id can have 255 bytes at most",
    );
  }
  const properties = propertiesToSend(given.properties);
  const envelope = { ...given, properties, headers: toWrite(given.headers) };
  const room = frameRoom(envelope, frameMax);
  if (room > 2 ** 16) return envelope; // amqplib refuses more by itself.
  const size = sizeOf(envelope.headers);
  if (size <= room) return envelope;
  throw new RangeError(
    `its headers take ${size} bytes, and a frameMax of ${frameMax} has room ` +
      `for ${room}: raise frameMax, or move some of them to the body`,
  );
}

/**
 * Cuts what doesn't fit, and names it in the header `CutHeaders`. A letter that
 * is only being renewed may use the reserve, so that a look cuts nothing.
 */
export function cutToFit(
  copy: Envelope,
  frameMax: number,
  { renewing = false } = {},
): Envelope {
  const cut: string[] = [];
  const properties = shortProperties(copy.properties, cut);
  let { id } = copy;
  if (!isShort(id)) {
    cut.push("messageId");
    id = id.slice(0, 85);
  }
  const headers = toWrite(copy.headers, copy.typedHeaders);
  const fitting = { id, body: copy.body, headers, properties };

  const most = Math.min(frameRoom(fitting, frameMax), MAX_HEADERS);
  const size = sizeOf(copy.headers);
  const room = most - RESERVE;
  if (size > (renewing ? most : room)) {
    // Our stack trace matters less than any header of the sender's.
    const stack = Buffer.from(asText(headers.RejectionError ?? ""));
    const kept = stack.length - (size - room);
    if (kept >= 0) {
      headers.RejectionError = stack.toString("utf8", 0, kept);
      cut.unshift("RejectionError (shortened)");
    } else {
      const tooLarge = overflow(copy.headers, room);
      for (const name of tooLarge) delete headers[name];
      cut.unshift(tooLarge.join(", "));
    }
  }
  if (cut.length > 0) {
    if (typeof headers.CutHeaders === "string") cut.push(headers.CutHeaders);
    const names = Buffer.from([...new Set(cut)].join(", "));
    headers.CutHeaders = names.toString("utf8", 0, MAX_CUT_NAMES);
  }
  return fitting;
}

function shortProperties(given: Table | undefined, cut: string[]): Table {
  const properties: Table = {};
  for (const name in given) {
    const value = given[name];
    if (typeof value === "number" && value >= 2 ** 53) {
      cut.push(`${name} (rounded)`);
    }
    if (typeof value === "string" && !isShort(value)) cut.push(name);
    else properties[name] = value;
  }
  return properties;
}

/** How many bytes of a frame its properties leave for headers. */
function frameRoom({ id, properties }: Envelope, frameMax: number): number {
  const used = sizeOf(id) + sizeOf(properties ?? {});
  return frameMax - FRAME_OVERHEAD - used;
}

/** The headers that are left over once ours, then the smallest, have room. */
function overflow(headers: Table, room: number): string[] {
  const sized = Object.entries(headers).map(([name, value]) => {
    const size = sizeOf({ [name]: value });
    const first = OURS.test(name) && name !== "RejectionError" && size < 4000;
    return { name, size, rank: first ? 0 : size };
  });
  const leftOver: string[] = [];
  for (const { name, size } of sized.sort((a, b) => a.rank - b.rank)) {
    if (size <= room) room -= size;
    else leftOver.push(name);
  }
  return leftOver;
}

/** Names and properties hold 255 bytes; invalid UTF-8 grows when it is read. */
function isShort(text: string): boolean {
  return text.length <= 85 || Buffer.byteLength(text) <= 255;
}

/** At least the size of a value in an AMQP table. */
function sizeOf(value: unknown, depth = 0): number {
  if (typeof value === "string" || value instanceof Uint8Array) {
    return 5 + Buffer.byteLength(value);
  }
  if (typeof value !== "object" || value === null) return 9;
  if (depth > MAX_DEPTH) return Infinity;
  let size = depth === 0 ? 0 : 5;
  for (const [name, inner] of Object.entries(value)) {
    if (!isShort(name)) return Infinity;
    if (!Array.isArray(value)) size += 1 + Buffer.byteLength(name);
    size += sizeOf(inner, depth + 1);
  }
  return size;
}
