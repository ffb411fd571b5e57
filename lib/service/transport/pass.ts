// SPDX-License-Identifier: MIT

// One walk along a DLQ's letters. It applies the call's filters and its limit,
// and counts what they find, so that "none matched" can't pass for "none".

import type { Envelope } from "../envelope.ts";
import { plainText } from "../report.ts";
import type { Matches, Progress } from "./contract.ts";
import type { Chosen, Verb } from "./only.ts";
import type { Pace } from "./pace.ts";

/** It covers the letters that were there when it began, oldest first. */
export interface Pass {
  /** How many letters it wants at most. */
  limit: number;
  /** Whether it has an id or a condition, which a letter may fail. */
  filtered: boolean;
  /** For a replay that has a rate. */
  pace?: Pace;
  /** Says whether the letter is to leave the DLQ. Await each before the next. */
  choose(letter: Envelope): Promise<boolean>;
  /** Once this is true, `choose` need see no more. */
  enough(): boolean;
}

/** A letter that is passed over doesn't count towards the limit. */
export type Fate = "leaves" | "stays" | "is passed over";

export function passFor(
  verb: Verb,
  { ids, condition, limit = Infinity }: Chosen,
  { onProgress, onMatches }: Progress,
  fateOf: (letter: Envelope) => Fate,
): Pass & { matches: Matches; recount(): void } {
  // An id may be typed as it is, or as `watch` printed it.
  const wanted = ids && new Set(ids.map(plainText));
  const matches = { matched: 0, total: 0, missing: new Set(wanted) };
  const filtered = Boolean(ids || condition);
  const isPart = filtered || (verb === "status" && limit < Infinity);
  const tell = isPart ? onMatches : undefined;
  // Only the whole DLQ gives the counts, or shows that an id is missing.
  const readsOn = verb !== "watch" && Boolean(tell || wanted?.size! > 1);
  let left = limit;
  const enough = (): boolean => left <= 0 && !readsOn;

  async function choose(letter: Envelope): Promise<boolean> {
    if (enough()) return false;
    matches.total++;
    onProgress?.(matches.total);
    const id = wanted ? plainText(letter.id) : "";
    const isMatch = (!wanted || wanted.has(id)) &&
      (!condition || await condition(letter));
    if (isMatch) {
      matches.matched++;
      matches.missing.delete(id);
    }
    tell?.(matches);
    if (!isMatch || left <= 0) return false;
    const fate = fateOf(letter);
    if (fate !== "is passed over") left--;
    return fate === "leaves";
  }

  function recount(): void {
    matches.matched = matches.total = 0;
    tell?.(matches);
  }

  recount();
  return { limit, filtered, choose, enough, matches, recount };
}

export function noLetterHas(
  dlq: string,
  { missing, matched, total }: Matches,
  hasCondition: boolean,
): Error {
  const ids = [...missing].join(" or ");
  const also = hasCondition ? " and meets the condition" : "";
  return new Error(
    `no dead letter in ${dlq} has the id ${ids}${also}: ` +
      `${matched} of ${total} matched`,
  );
}
