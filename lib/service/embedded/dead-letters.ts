// SPDX-License-Identifier: MIT

// Looking into the embedded queue's DLQ, and taking letters out of it.

import { setImmediate as breathe } from "node:timers/promises";
import type { Envelope } from "../pump.ts";
import {
  type DeadLetters,
  dlqOf,
  type Running,
} from "../transport/contract.ts";
import { deadLettersIn } from "../transport/dead-letters.ts";
import { checkedName } from "../transport/options.ts";
import { sleep } from "../transport/session.ts";
import type { Store } from "./store.ts";

export function deadLetters(
  store: Store,
  given: Running & { topic: string },
): DeadLetters {
  const { topic, log, signal } = checkedName(given);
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

  return deadLettersIn({
    topic,
    dlq,
    log,
    signal,
    async watch(show) {
      log.info(`waiting for messages on ${dlq}`);
      for await (const [, letter] of rows(Infinity)) show(letter);
    },
    async look(visit) {
      for await (const [, letter] of rows(store.end(dlq))) await visit(letter);
    },
    // Each letter moves in one step, so two replays at once need no lock.
    async remove(choose, replayOf) {
      let count = 0;
      for await (const [seq, letter] of rows(store.end(dlq))) {
        if (!await choose(letter)) continue;
        const removed = replayOf
          ? store.replace(seq, topic, replayOf(letter))
          : store.remove(seq);
        if (removed) count++;
      }
      return count;
    },
  });
}
