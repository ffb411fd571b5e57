// SPDX-License-Identifier: MIT

// Reads a dead letter's error, and its time, back from its headers.

import { asText, type Envelope } from "./envelope.ts";
import { TITLE_LENGTH } from "./report.ts";

/** "Type: text" for the error and for each of its causes, without stacks. */
export function titlesOf({ headers }: Envelope): string[] {
  const detail = asText(headers.RejectionError ?? "");
  return detail ? detail.replace(/\n +at .*/g, "").split("\ncaused by ") : [];
}

export const withoutType = (title: string): string =>
  title.replace(/^\w+: /, "");

/** The error's text and its root cause, which a stored text may lack. */
export function errorOf(letter: Envelope): string {
  const text = asText(letter.headers.RejectionMessage ?? "");
  const [outer, ...causes] = titlesOf(letter);
  if (causes.length === 0) return text;
  const isOuterAlone = outer.endsWith(text) || outer.length === TITLE_LENGTH;
  const root = withoutType(causes.at(-1)!);
  if (!isOuterAlone || text.includes(root)) return text;
  return `${text.slice(0, 500)}: ${root}`;
}

/** When it became a letter. With no such time, the Date is invalid. */
export const timeOf = ({ headers }: Envelope): Date =>
  new Date(asText(headers.RejectionTimestamp ?? ""));
