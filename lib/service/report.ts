// SPDX-License-Identifier: MIT

// Saying what went wrong, in text that can't break a log line or a header.

import { messageOf as errorText, textOf } from "../pump.ts";

export { errorText, textOf };

export type Log = Record<"info" | "warn" | "error", (line: string) => void>;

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

/** An outcome's line ends with its topic, for a service may read several. */
export const onTopic = (text: string, topic: string): string =>
  `${text} topic=${topic}`;

// Nothing here asks `instanceof Error`, which under Jest is false of the errors
// that Node itself throws.

/** An error and all that it wraps, outermost first. */
export function causes(error: unknown): unknown[] {
  const found = new Set([error]); // A loop over a Set visits what is added.
  for (const each of found) {
    const { cause, errors } = Object(each);
    if (cause != null) found.add(cause);
    if (!Array.isArray(errors)) continue;
    for (const inner of errors) if (inner != null) found.add(inner);
  }
  return [...found];
}

/** The type, text and stack of an error and its causes: under 8,000 letters. */
export function errorDetail(error: unknown): string {
  const all = causes(error);
  const isWrapper = all.length > 1 && errorText(error) === textOf(all[1]);
  if (isWrapper) all.shift();
  return all.slice(0, 5).map(detailOf).join("\ncaused by ");
}

export const TITLE_LENGTH = 300;

function detailOf(error: unknown): string {
  const { stack, constructor } = Object(error);
  if (typeof stack !== "string") return errorText(error).slice(0, TITLE_LENGTH);
  const title = `${constructor?.name}: ${errorText(error)}`.slice(
    0,
    TITLE_LENGTH,
  );
  const frames = stack.match(/\n +at .*/g) ?? [];
  const top = frames.slice(0, 8).map((frame) => frame.slice(0, 150));
  return title + top.join("");
}

/** Whether the error says no more than that this signal has aborted. */
export function isAbort(error: unknown, signal?: AbortSignal): boolean {
  if (!signal?.aborted) return false;
  return causes(error).some((cause) =>
    cause === signal.reason || /Abort|Cancel/.test(Object(cause).name)
  );
}
