// SPDX-License-Identifier: MIT

// Counts letters by why they are in the DLQ, in memory that doesn't grow with
// their number.

import { asText, type Envelope } from "../envelope.ts";
import { errorOf, timeOf } from "../letter-error.ts";
import type { LetterGroup } from "./contract.ts";

/** Past this many errors that differ only in numbers, those are one group. */
const MAX_VARIANTS = 10;
/** Past this many kinds of error, the rarer half are one group. */
const MAX_KINDS = 1000;
const OTHERS = "(other errors)";

/** Errors that are the same but for words with a digit, such as an id. */
interface Kind {
  whole: LetterGroup;
  variants?: Map<string, LetterGroup>;
}

export const withoutNumbers = (error: string): string =>
  error.replace(/[\w-]+/g, (word) => /\d/.test(word) ? "*" : word);

export const reasonOf = ({ headers }: Envelope): string =>
  asText(headers.RejectionReason ?? "(none)").slice(0, 100);

const groupedErrorOf = (letter: Envelope): string =>
  errorOf(letter).slice(0, 1100);

/** Whether the letter has this group's reason and error. */
export function isIn(group: LetterGroup, letter: Envelope): boolean {
  const error = groupedErrorOf(letter);
  return reasonOf(letter) === group.reason &&
    (error === group.error || withoutNumbers(error) === group.error);
}

export class Tally {
  letters = 0;
  /** Whether any group stands for errors that differ in their numbers. */
  hasFolded = false;
  readonly #kinds = new Map<string, Kind>();
  /** What was folded away, for each reason. */
  readonly #others = new Map<string, LetterGroup>();

  add(letter: Envelope): void {
    this.letters++;
    const reason = reasonOf(letter);
    const error = groupedErrorOf(letter);
    const time = timeOf(letter).toJSON();
    const times = time ? { first: time, last: time } : {};
    const one = { reason, error, count: 1, ...times };

    const kind = this.#kindOf(reason, error);
    merge(kind.whole, one);
    if (kind.variants) mergeInto(kind.variants, error, one);
    if (!kind.variants || kind.variants.size <= MAX_VARIANTS) return;
    kind.variants = undefined;
    this.hasFolded = true;
  }

  /** The largest first. */
  groups(): LetterGroup[] {
    const groups = [...this.#kinds.values()]
      .flatMap(({ whole, variants }) => [...variants?.values() ?? [whole]]);
    return [...groups, ...this.#others.values()]
      .sort((a, b) => b.count - a.count);
  }

  #kindOf(reason: string, text: string): Kind {
    const error = withoutNumbers(text);
    const key = `${reason}\n${error}`;
    if (!this.#kinds.has(key)) {
      if (this.#kinds.size >= MAX_KINDS) this.#foldRarerHalf();
      const whole = { reason, error, count: 0 };
      this.#kinds.set(key, { whole, variants: new Map() });
    }
    return this.#kinds.get(key)!;
  }

  #foldRarerHalf(): void {
    const rarestFirst = [...this.#kinds]
      .sort(([, a], [, b]) => a.whole.count - b.whole.count);
    for (const [key, { whole }] of rarestFirst.slice(0, MAX_KINDS / 2)) {
      this.#kinds.delete(key);
      const room = this.#others.has(whole.reason) || this.#others.size < 10;
      const reason = room ? whole.reason : "(other reasons)";
      mergeInto(this.#others, reason, { ...whole, reason, error: OTHERS });
    }
  }
}

function mergeInto(
  groups: Map<string, LetterGroup>,
  key: string,
  more: LetterGroup,
): void {
  const group = groups.get(key);
  if (group) merge(group, more);
  else groups.set(key, more);
}

function merge(group: LetterGroup, { count, first, last }: LetterGroup): void {
  group.count += count;
  if (!first || !last) return;
  if (!group.first || first < group.first) group.first = first;
  if (!group.last || last > group.last) group.last = last;
}
