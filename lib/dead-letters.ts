// SPDX-License-Identifier: MIT

// The rules of replay and purge, which are the same on every broker.

import type { Envelope } from "./pump.ts";
import { plainText } from "./text.ts";
import { countIn, type DeadLetters, type Running } from "./transport.ts";

const MAX_REPLAYS = 5;

/** Resolves with true once the letter may be removed from the DLQ. */
export type Visit = (letter: Envelope) => Promise<boolean>;

/** The part that each broker does in its own way. */
export interface LetterStore extends Required<Running> {
  dlq: string;
  watch: DeadLetters["watch"];
  /** Visits each letter that is there now, and none that arrives meanwhile. */
  sweep(visit: Visit): Promise<void>;
  /** Stores a confirmed copy where only this subscription will read it. */
  sendBack(letter: Envelope): Promise<void>;
}

export function deadLettersIn(store: LetterStore): DeadLetters {
  const { dlq, log, signal } = store;

  async function remove(
    verb: string,
    id: string | undefined,
    visit: Visit,
  ): Promise<number> {
    let count = 0;
    await store.sweep(async (letter) => {
      // An id may be typed as it is, or as `watch` printed it.
      const wanted = id === undefined || plainText(id) === plainText(letter.id);
      if (!wanted || !await visit(letter)) return false;
      count++;
      return true;
    });
    if (id !== undefined && count === 0 && !signal.aborted) {
      throw new Error(`no dead letter in ${dlq} has the id ${id}`);
    }
    log.info(`${verb} ${count} from ${dlq}`);
    return count;
  }

  return {
    watch: store.watch,
    purge: ({ id } = {}) => remove("purged", id, () => Promise.resolve(true)),
    replay: ({ id } = {}) =>
      remove("replayed", id, async (letter) => {
        const replays = countIn(letter, "ReplayCount");
        if (replays >= MAX_REPLAYS && id === undefined) {
          log.warn(
            `left ${letter.id} in place after ${replays} replays: ` +
              "name its id to replay it again",
          );
          return false;
        }
        // Without its HandledCount, it has all its delays ahead of it again.
        const kept = Object.entries(letter.headers).filter(([name]) =>
          !/^(HandledCount|Rejection(Reason|Message|Timestamp))$/.test(name)
        );
        await store.sendBack({
          ...letter,
          headers: { ...Object.fromEntries(kept), ReplayCount: replays + 1 },
        });
        return true;
      }),
  };
}
