// SPDX-License-Identifier: MIT

// Saying what went wrong, in text that can't break a log line or a header.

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

/** Whether the error says no more than that this signal has aborted. */
export function isAbort(error: unknown, signal?: AbortSignal): boolean {
  if (!signal?.aborted) return false;
  return causes(error).some((cause) =>
    cause === signal.reason || /Abort|Cancel/.test(Object(cause).name)
  );
}
