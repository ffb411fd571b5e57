// SPDX-License-Identifier: MIT

// Bodies, headers and errors come from other people's code. Here they are read
// safely: as text that can't break a log line, or as a clone.

import { Buffer } from "node:buffer";
import { inspect } from "node:util";
import type { Log } from "./pump.ts";

const UNPRINTABLE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
const NAMED: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** Writes line breaks and control characters as escapes. */
export function plainText(text: string): string {
  return text.replace(
    UNPRINTABLE,
    (c) => NAMED[c] ?? `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export const plainLog = (log: Log): Log => ({
  info: (line) => log.info(plainText(line)),
  warn: (line) => log.warn(plainText(line)),
  error: (line) => log.error(plainText(line)),
});

/** A body, key or header as text: Kafka's are bytes, RabbitMQ's are typed. */
export function asText(value: unknown): string {
  if (typeof value !== "object") return String(value);
  if (value instanceof Uint8Array) return Buffer.from(value).toString();
  if (Array.isArray(value) && value.every((v) => v instanceof Uint8Array)) {
    return value.map(asText).join(", "); // Kafka allows a header twice.
  }
  return inspect(value, { breakLength: Infinity });
}

/** Reads one of our counters. Anyone can write a header, so nonsense is 0. */
export const countIn = (header: unknown): number =>
  /^\d{1,9}$/.test(asText(header)) ? Number(asText(header)) : 0;

/** Not structuredClone, which would clone the whole fetch behind a body. */
export function clone<T>(value: T): T {
  if (typeof value !== "object" || value === null) return value;
  if (value instanceof Uint8Array) return Buffer.from(value) as T;
  if (Array.isArray(value)) return value.map(clone) as T;
  const twin = { ...value };
  for (const name in twin) twin[name] = clone(twin[name]);
  return twin;
}

/** Whatever was thrown, as text that is short enough for a header. */
export function errorText(error: unknown): string {
  try {
    const said = (error as Error | undefined)?.message || error;
    const text = said?.constructor === Object
      ? JSON.stringify(said)
      : String(said);
    return text.length > 1000 ? `${text.slice(0, 1000)}… [cut]` : text;
  } catch {
    return "a value that can't be turned into text";
  }
}

/** An error and all that it wraps, outermost first. */
export function causes(error: unknown): unknown[] {
  const found = new Set([error]); // A loop over a Set visits what is added.
  for (const each of found) {
    const inner = each instanceof Error
      ? [each.cause, Object(each).errors]
      : [];
    for (const cause of inner.flat()) if (cause != null) found.add(cause);
  }
  return [...found];
}

/** The type, text and stack of an error and its causes: under 8,000 letters. */
export function errorDetail(error: unknown): string {
  const [outer, ...inner] = causes(error);
  const wrapper = inner.length > 0 && errorText(outer) === errorText(inner[0]);
  return (wrapper ? inner : [outer, ...inner]).slice(0, 5).map((each) => {
    if (!(each instanceof Error)) return errorText(each).slice(0, 300);
    const title = `${each.constructor.name}: ${errorText(each)}`.slice(0, 300);
    const frames = String(each.stack).match(/\n +at .*/g) ?? [];
    const top = frames.slice(0, 8).map((frame) => frame.slice(0, 150));
    return title + top.join("");
  }).join("\ncaused by ");
}

/** The delay of a DeferMessageAction. No broker can wait past 2^31 ms. */
export function delayIn(text: unknown, options = {}): number | undefined {
  const { delay = 0, cause: _, ...slips } = Object(options);
  const usable = typeof delay === "number" && delay <= 2 ** 31 - 1 &&
    typeof options === "object" && Object.keys(slips).length === 0;
  if (usable && Object(text).delay === undefined) return Object(options).delay;
  const got = `${inspect(text)}, ${inspect(options)}`;
  throw new TypeError(`a defer takes text, then { delay: ms }: got ${got}`);
}
