// SPDX-License-Identifier: MIT

// Looking into the embedded queue's DLQ, and taking letters out of it.

import { setImmediate as breathe } from "node:timers/promises";
import type { Envelope } from "../pump.ts";
import { dlqOf } from "../transport/contract.ts";
import type { LetterStore } from "../transport/dead-letters.ts";
import type { Named } from "../transport/options.ts";
import { sleep } from "../transport/session.ts";
import type { Store } from "./store.ts";

export function letterStore(store: Store, named: Named): LetterStore {
  const { topic, log, signal } = named;
  const dlq = dlqOf(topic);

  /** Up to the row `end`. If that is Infinity, it waits for new ones. */
  async function* rows(end: number): AsyncGenerator<[number, Envelope]> {
    for (let seq = 0; !signal.aborted;) {
      const row = store.after(dlq, seq);
      if (end < (row?.seq ?? Infinity)) return;
      if (row) {
        const { sent: _, ...letter } = row.envelope;
        yield [seq = row.seq, letter];
      }
      await (row ? breathe() : sleep(50, signal));
    }
  }

  // Each letter moves in one step, so two replays at once need no lock.
  const remove: LetterStore["remove"] = async (pass, replayOf) => {
    let count = 0;
    for await (const [seq, letter] of rows(store.end(dlq))) {
      if (pass.enough()) break;
      if (!await pass.choose(letter)) continue;
      const removed = replayOf
        ? store.replace(seq, topic, replayOf(letter))
        : store.remove(seq);
      if (removed) count++;
    }
    return count;
  };

  return {
    ...named,
    dlq,
    remove,
    look: async (pass) => void await remove(pass),
    waiting: () => Promise.resolve(store.waiting(topic)),
    async watch(show) {
      log.info(`waiting for messages on ${dlq}`);
      for await (const [, letter] of rows(Infinity)) await show(letter);
    },
  };
}
