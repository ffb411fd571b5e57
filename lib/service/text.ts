// SPDX-License-Identifier: MIT

// Dead letters, as people and programs read them.

import { Buffer, isUtf8 } from "node:buffer";
import { asText, type Envelope } from "./envelope.ts";
import { titlesOf } from "./letter-error.ts";
import { plainText } from "./report.ts";

export { asText };

/** A dead letter on one line: its id, its body, then all that came with it. */
export function letterText(letter: Envelope): string {
  const { id, body, key, headers, properties = {} } = letter;
  // The line has the error's type and causes, and leaves out its stack.
  const said = titlesOf(letter).join(", caused by ");
  const news = said && said !== `Error: ${asText(headers.RejectionMessage)}`;
  const RejectionError = news ? said : undefined;
  const fields = [{ ...headers, RejectionError }, properties, { key }]
    .flatMap((record) => Object.entries(record))
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${word(name)}=${word(value)}`);
  const shown = body?.length === 0 ? "(empty)" : short(body ?? "(null)");
  return plainText(["dead letter", id, shown, ...fields].join(" "));
}

/**
 * A whole dead letter as one line of JSON. Bytes are text if they are UTF-8,
 * and otherwise `{"$base64": "…"}`.
 *
 * ```ts
 * import { assertEquals } from "@std/assert";
 *
 * const letter = { id: "m1", body: Uint8Array.of(104, 105), headers: {} };
 * assertEquals(letterJson(letter), '{"id":"m1","body":"hi","headers":{}}');
 * ```
 */
export function letterJson(letter: Envelope): string {
  const shown = { ...letter, typedHeaders: undefined, deliveries: undefined };
  return plainText(JSON.stringify(shown, function (name, value: unknown) {
    const bytes = this[name]; // A Buffer's `value` is already its toJSON().
    if (!(bytes instanceof Uint8Array)) return value;
    if (isUtf8(bytes)) return asText(bytes);
    return { $base64: Buffer.from(bytes).toString("base64") };
  }));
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
