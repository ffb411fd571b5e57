// SPDX-License-Identifier: MIT

// What --error finds: a few of an error's words, or anything that `status` or
// `list` has printed of it.

import { asText, type Envelope } from "../envelope.ts";
import { errorOf, titlesOf, withoutType } from "../letter-error.ts";
import { plainText } from "../report.ts";
import { letterJson, letterText } from "../text.ts";
import { reasonOf, withoutNumbers } from "../transport/status.ts";
import { OUR_REASONS } from "./flags.ts";

/** A shell or a chat may have changed the spaces in what was pasted. */
const folded = (text: string): string =>
  plainText(text).toLowerCase().replace(/ +/g, " ").trim();

/** `starred` gives an error as a `*` that was typed would match it. */
export function errorFilter(
  typed: string,
  starred: (error: string) => string = withoutNumbers,
): (letter: Envelope) => boolean {
  const wanted = folded(typed);
  const isWholeLetter = /^([\d:.]+ )?dead letter \S|^\{"id":/.test(wanted);
  const afterCount = wanted.replace(/^[\d,]+ /, "");
  // Only what looks pasted is sought in labels and stacks. Otherwise "delivery"
  // would find every DeliveryError, and "timeout" every stack with a timer.
  const looksPasted = /: |=|:\d+:\d+/.test(wanted);

  function isIn(text: string): boolean {
    const forms = [text, JSON.stringify(text)];
    if (wanted.includes("*")) forms.push(starred(text));
    return forms.some((form) => folded(form).includes(wanted));
  }

  return (letter) => {
    const [reason, error] = [reasonOf(letter), errorOf(letter)];
    const titles = titlesOf(letter);
    const headers = errorHeadersOf(letter);
    const theirs = headers.filter(([name]) => !name.startsWith("Rejection"));
    const words = [
      error,
      ...titles.map(withoutType),
      ...theirs.map(([, v]) => v),
    ];
    if (words.some(isIn)) return true;

    const labels = [reason, ...titles.map((title) => title.split(":")[0])];
    if (labels.some((label) => folded(label) === wanted)) return true;

    const groups = [error, starred(error)]
      .map((text) => text ? `${reason}: ${text}` : reason);
    if (groups.some((group) => folded(group) === afterCount)) return true;

    if (isWholeLetter) {
      const lines = [letterText(letter), letterJson(letter)];
      return lines.some((line) => wanted.endsWith(folded(line)));
    }
    if (!looksPasted) return false;
    const ofError = {
      id: "",
      body: null,
      headers: Object.fromEntries(headers),
    };
    const stack = asText(letter.headers.RejectionError ?? "");
    return [...groups, titles.join(", caused by "), stack, letterText(ofError)]
      .some(isIn);
  };
}

/** Another tool may have put its error in a header of any name. */
function errorHeadersOf(letter: Envelope): [string, string][] {
  const isOurs = OUR_REASONS.includes(reasonOf(letter));
  return Object.entries(letter.headers)
    .filter(([name]) => !isOurs || /^Rejection|error|exception/i.test(name))
    .map(([name, value]) => [name, asText(value)]);
}
