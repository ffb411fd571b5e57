// SPDX-License-Identifier: MIT

// Looking into the embedded queue's DLQ, and taking letters out of it.

// deno-lint-ignore-file require-await -- SQLite is synchronous.

import { setImmediate as breathe } from "node:timers/promises";
import type { Envelope } from "../envelope.ts";
import { dlqOf } from "../transport/contract.ts";
import type { LetterStore } from "../transport/dead-letters.ts";
import { MissingDlqError, missingNotice } from "../transport/missing-dlq.ts";
import type { Named } from "../transport/options.ts";
import type { Database } from "./database.ts";
import { asOn, type Broker } from "./double.ts";
import { countReceivers } from "./lease.ts";
import { poll, Store } from "./store.ts";
import { Subscriptions } from "./subscriptions.ts";

export function letterStore(
  db: Database,
  named: Named,
  group: string,
  broker?: Broker,
): LetterStore {
  const { topic, log, signal } = named;
  const [store, subscriptions] = [new Store(db), new Subscriptions(db)];
  const dlq = dlqOf(group);
  const remedy = "check the topic and the group, or start its receiver";
  const missing = { broker: "the embedded queue", topic, dlq, remedy };

  function exists(): boolean {
    if (subscriptions.has(group, topic)) return true;
    if (store.end(dlq) === 0) return false;
    subscriptions.note(group); // So that it still exists once it is empty.
    return true;
  }

  function letterAt(seq: number): Envelope | undefined {
    const letter = store.read(seq);
    delete letter?.sent;
    if (broker) delete letter?.deliveries;
    return letter && asOn(broker, topic, letter);
  }

  // Each letter moves in one step, so two replays at once need no lock.
  const remove: LetterStore["remove"] = async (pass, replayOf) => {
    if (!exists()) throw new MissingDlqError(missing);
    const end = store.end(dlq);
    let count = 0;
    for (let row = store.after(dlq, 0); row; row = store.after(dlq, row.seq)) {
      if (row.seq > end || signal.aborted || pass.enough()) break;
      const letter = letterAt(row.seq);
      if (letter && await pass.choose(letter)) {
        await pass.pace?.wait(1);
        const removed = replayOf
          ? store.replace(row.seq, topic, replayOf(letter))
          : store.remove(row.seq);
        if (removed) count++;
      }
      await breathe();
    }
    return count;
  };

  return {
    ...named,
    dlq,
    remove,
    look: async (pass) => void await remove(pass),
    async counts() {
      if (!exists()) throw new MissingDlqError(missing);
      const now = Date.now();
      const backlog = store.length(topic, now);
      return {
        source: { backlog, receivers: countReceivers(db, topic) },
        waiting: store.waiting(topic, now),
      };
    },
    length: async () => store.length(dlq),
    async watch(show) {
      const notice = missingNotice(missing, log);
      function checkName(): void {
        const slip = !exists() && notice();
        if (slip) throw slip;
      }
      let last = 0;
      checkName();
      log.info(`waiting for messages on ${dlq}`);
      await poll(signal, async () => {
        checkName();
        const row = store.after(dlq, last);
        if (!row) return false;
        last = row.seq;
        const letter = letterAt(last);
        if (letter) await show(letter);
        return true;
      });
    },
  };
}
