// SPDX-License-Identifier: MIT

// Counts what a filter finds, so that "none matched" can't pass for "none".

import type { Envelope } from "../envelope.ts";
import type { Only } from "../transport/contract.ts";
import { needsItsId } from "../transport/dead-letters.ts";
import { onlyOf, type Request } from "./request.ts";
import { counted } from "./status-text.ts";

export class Matches {
  matched = 0;
  /** How many letters the call has looked at. Its `onProgress` sets this. */
  total = 0;
  /** The call's arguments. */
  readonly only: [Only] | [];
  /** With --limit alone a call stops early, and so has no total to give. */
  readonly applies: boolean;

  /** Of the letters that match, the call is given those that `admits` passes. */
  constructor(request: Request, admits?: (letter: Envelope) => boolean) {
    const { verb, id, reason, error } = request;
    const [only] = this.only = onlyOf(request);
    const filtered = Boolean(id || reason || error);
    this.applies = filtered || (verb === "status" && only !== undefined);
    if (!only || !this.applies) return;

    // The call must read on past the limit, so the limit is kept here.
    const { where, limit = Infinity } = only;
    if (verb !== "watch") delete only.limit;
    let taken = 0;
    only.where = (letter: Envelope): boolean => {
      if (where && !where(letter)) return false;
      this.matched++;
      if (taken === limit || admits?.(letter) === false) return false;
      const willStay = verb === "replay" && !id && needsItsId(letter);
      if (!willStay) taken++;
      return true;
    };
  }

  toString(): string {
    return `${counted(this.matched)} of ${counted(this.total)} matched`;
  }
}
