// SPDX-License-Identifier: MIT

// Publishing, so that "confirmed" means "stored".

import { Buffer } from "node:buffer";
import type { ConfirmChannel } from "amqplib";
import type { Envelope } from "../pump.ts";
import { within } from "../transport/session.ts";
import { asBuffer } from "../envelope.ts";
import { MAX_DEPTH } from "./headers.ts";
import { OURS } from "./message.ts";

/** amqplib can write 64 KiB of headers. The rest is room for the marker. */
const HEADER_ROOM = 62_000;

/** Resolves once the queue has the copy on disk. */
export function store(
  channel: ConfirmChannel,
  queue: string,
  copy: Envelope,
): Promise<void> {
  return publish(channel, queue, publishable(copy));
}

interface Trouble {
  /** For each queue, the last message that came back because it was missing. */
  returned: Map<string, unknown>;
  /** Why the channel closed, which amqplib doesn't tell a publisher. */
  error?: Error;
}
const troubles = new WeakMap<ConfirmChannel, Trouble>();

// RabbitMQ confirms a message for a queue that doesn't exist, and drops it.
// With `mandatory` it returns the message first, and we count that as a failure
// of all that is on its way there: at worst, a message is sent twice.
export function publish(
  channel: ConfirmChannel,
  queue: string,
  { id, body, headers, properties }: Envelope,
): Promise<void> {
  const trouble = troubles.get(channel) ?? watch(channel);
  const before = trouble.returned.get(queue);
  const ours = { headers, messageId: id, persistent: true, mandatory: true };
  const confirmed = new Promise<void>((resolve, reject) => {
    const content = asBuffer(body ?? new Uint8Array());
    channel.sendToQueue(queue, content, { ...properties, ...ours }, (error) => {
      if (error) {
        reject(trouble.error ?? new Error(`${queue}: ${error.message}`));
      } else if (trouble.returned.get(queue) === before) resolve();
      else reject(new Error(`the queue ${queue} does not exist`));
    });
  });
  return within(30_000, confirmed); // A full broker never answers.
}

function watch(channel: ConfirmChannel): Trouble {
  const trouble: Trouble = { returned: new Map() };
  channel.on(
    "return",
    ({ fields }) => trouble.returned.set(fields.routingKey, fields),
  );
  channel.on("error", (error) => trouble.error = error);
  troubles.set(channel, trouble);
  return trouble;
}

/**
 * Other clients can send more than amqplib can. A copy must never be refused
 * for that, so we cut what doesn't fit, largest first, and name it in a header.
 */
export function publishable(copy: Envelope): Envelope {
  const tooLarge = sizeOf(copy.headers) > HEADER_ROOM;
  const cut = tooLarge ? overflow(copy.headers) : [];
  const headers = { ...copy.headers, ...copy.typedHeaders };
  for (const name of cut) delete headers[name];

  const properties = { ...copy.properties };
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === "number" && value >= 2 ** 53) {
      cut.push(`${name} (rounded)`);
    }
    if (typeof value !== "string" || isShort(value)) continue;
    delete properties[name];
    cut.push(name);
  }
  if (!isShort(copy.id)) cut.push("messageId");
  if (cut.length > 0) headers.CutHeaders = cut.join(", ").slice(0, 500);
  const id = isShort(copy.id) ? copy.id : copy.id.slice(0, 85);
  return { id, body: copy.body, headers, properties };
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
