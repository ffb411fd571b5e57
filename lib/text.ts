// SPDX-License-Identifier: MIT

// Bodies, ids and headers come from other programs. Here they become text that
// can't break a log line or steer a terminal.

import { Buffer } from "node:buffer";
import { inspect } from "node:util";
import type { Envelope, Log } from "./pump.ts";

const UNPRINTABLE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
const NAMED: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/**
 * Writes line breaks and control characters as escapes.
 *
 * ```ts
 * import { assertEquals } from "@std/assert";
 *
 * assertEquals(plainText("one\ntwo\x1b[2J"), "one\\ntwo\\u001b[2J");
 * ```
 */
export function plainText(text: string): string {
  return text.replace(
    UNPRINTABLE,
    (c) => NAMED[c] ?? `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function plainLog(log: Log): Log {
  return {
    info: (line) => log.info(plainText(line)),
    warn: (line) => log.warn(plainText(line)),
    error: (line) => log.error(plainText(line)),
  };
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

/** The same bytes, not copied, in the form that the clients want. */
export function asBuffer(bytes: Uint8Array): Buffer {
  if (Buffer.isBuffer(bytes)) return bytes;
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** A dead letter on one line: its id, its body, then all that came with it. */
export function letterText(letter: Envelope): string {
  const { id, body, key, headers, properties = {} } = letter;
  const fields = [headers, properties, { key }]
    .flatMap((record) => Object.entries(record))
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${word(name)}=${word(value)}`);
  const shown = body?.length === 0 ? "(empty)" : short(body ?? "(null)");
  return plainText(["dead letter", id, shown, ...fields].join(" "));
}

function word(value: unknown): string {
  const text = short(value);
  return /^[^\s"=]+$/.test(text) ? text : JSON.stringify(text);
}

function short(value: unknown): string {
  const text = asText(value);
  if (text.length <= 2000) return text;
  return `${text.slice(0, 2000)}… [${text.length - 2000} more characters]`;
}
