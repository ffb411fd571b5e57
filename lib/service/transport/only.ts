// SPDX-License-Identifier: MIT

// Which letters a call is for. A slip must never widen a call to every letter.

import type { Envelope } from "../envelope.ts";
import { timeOf } from "../letter-error.ts";
import { forCaller } from "../our-headers.ts";
import type { Replay } from "./contract.ts";
import {
  bytesOf,
  checkFunctions,
  checkOptions,
  checkWhole,
  wrong,
} from "./options.ts";
import { type Period, periodOf } from "./period.ts";

export type Verb = "status" | "list" | "watch" | "replay" | "purge";

/** A call's argument, checked. */
export interface Chosen extends Pick<Period, "assumed"> {
  ids?: readonly string[];
  /** Every filter but the ids, if there is any. */
  condition?: (letter: Envelope) => unknown;
  limit?: number;
  rate?: number;
  body?: Uint8Array;
}

const FOR_EVERY_VERB = ["id", "since", "until", "where", "limit"];

export function chosenBy(verb: Verb, given: unknown[]): Chosen {
  if (given.length === 0) return {};
  const more = verb === "replay" ? ["rate", "body"] : [];
  try {
    checkOptions(verb, given[0], [...FOR_EVERY_VERB, ...more]);
    const only = given[0] as Replay;
    if (given.length > 1 || Object.keys(only).length === 0) {
      const names = FOR_EVERY_VERB.join(", ");
      throw new TypeError(`${verb} takes one object, with any of ${names}`);
    }
    return checked(only);
  } catch (error) {
    const { message } = error as Error;
    throw new TypeError(`${message}. Only a bare ${verb}() takes every letter`);
  }
}

function checked(only: Replay): Chosen {
  const { where, limit, rate } = only;
  const ids = "id" in only ? [only.id!].flat() : undefined;
  if (ids?.length === 0 || ids?.some((id) => typeof id !== "string")) {
    throw wrong("id", "text, or a list of some", only.id);
  }
  if ("where" in only) checkFunctions({ where });
  if ("limit" in only) checkWhole("limit", limit!, 1);
  if ("rate" in only) checkWhole("rate", rate!, 1);
  const body = "body" in only ? bytesOf("body", only.body!) : undefined;
  if (body && ids?.length !== 1) {
    throw new TypeError("body needs the id of one letter");
  }

  const { since, until, assumed } = periodOf(only);
  function isInPeriod(time: Date): boolean {
    // A letter with no time has NaN, which fails both comparisons.
    return (!since || time >= since) && (!until || time <= until);
  }
  function meetsAll(letter: Envelope): unknown {
    if ((since || until) && !isInPeriod(timeOf(letter))) return false;
    return !where || where(forCaller(letter));
  }
  const condition = since || until || where ? meetsAll : undefined;
  return { ids, condition, limit, rate, body, assumed };
}
