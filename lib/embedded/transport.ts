// SPDX-License-Identifier: MIT

// What ack, reject, defer and don't-ack mean with no broker: a durable queue in
// one SQLite file, which processes on one machine can share.

// deno-lint-ignore-file require-await -- SQLite is synchronous.

import { setImmediate as breathe } from "node:timers/promises";
import { deadLettersIn } from "../dead-letters.ts";
import { errorText, pump } from "../pump.ts";
import {
  checked,
  checkTopic,
  checkWhole,
  countIn,
  type DeadLetters,
  dlqOf,
  type Running,
  running,
  seal,
  type Subscription,
  type Transport,
} from "../transport.ts";
import { sleep } from "../wait.ts";
import { Store } from "./store.ts";

export interface EmbeddedOptions {
  /** The file, which is created if need be. */
  path: string;
  /** How long a killed receiver keeps its message from others. Default: 5 s. */
  lease?: number;
}

const POLL_MS = 50;

export async function connect(options: EmbeddedOptions): Promise<Transport> {
  const { path, lease = 5000 } = options;
  checkWhole("lease", lease, 100);
  const store = await Store.open(path);
  return {
    async send(topic, message) {
      checkTopic(topic);
      const envelope = seal(message);
      store.add(topic, envelope);
      await breathe(); // Or a loop of sends would never notice Ctrl-C.
      return envelope.id;
    },
    receive: (subscription) => receive(store, lease, subscription),
    deadLetters: (of) => deadLetters(store, of),
    close: async () => store.close(),
    [Symbol.asyncDispose]: async () => store.close(),
  };
}

async function receive<T>(
  store: Store,
  lease: number,
  given: Subscription<T>,
): Promise<void> {
  const subscription = checked(given);
  const { topic, pause, log, signal } = subscription;
  let unacked = { seq: 0, times: 0 };

  function renew(seq: number): void {
    try {
      store.hold(seq, lease);
    } catch (error) {
      log.warn(`the message in hand may be repeated: ${errorText(error)}`);
    }
  }

  log.info(`waiting for messages on ${topic}`);
  while (!signal.aborted) {
    const row = store.take(topic, lease);
    if (!row) {
      await sleep(POLL_MS, signal);
      continue;
    }
    const { seq, envelope } = row;
    const redeliveries = unacked.seq === seq ? unacked.times : 0;
    const renewing = setInterval(renew, lease / 3, seq);
    await pump({
      envelope,
      handledCount: countIn(envelope, "HandledCount"),
      redeliveries,
      ack: () => store.remove(seq),
      // It stays at the head, and nobody can take it until the pause is over.
      async dontAck() {
        unacked = { seq, times: redeliveries + 1 };
        store.hold(seq, pause);
      },
      copyToDlq: async (copy) => store.add(dlqOf(topic), copy),
      copyToWaitQueue: async (copy, delay) =>
        store.add(topic, copy, Date.now() + delay),
    }, subscription).finally(() => clearInterval(renewing));
    await breathe();
  }
}

function deadLetters(
  store: Store,
  { topic, ...rest }: Running & { topic: string },
): DeadLetters {
  checkTopic(topic);
  const { log, signal } = running(rest);
  const dlq = dlqOf(topic);
  return deadLettersIn({
    dlq,
    log,
    signal,
    async watch(show) {
      log.info(`waiting for messages on ${dlq}`);
      for (let seq = 0; !signal.aborted;) {
        const row = store.after(dlq, seq);
        if (row) show(row.envelope);
        seq = row?.seq ?? seq;
        await (row ? breathe() : sleep(POLL_MS, signal));
      }
    },
    async sweep(visit) {
      const end = store.end(dlq);
      let row = store.after(dlq, 0);
      while (row && row.seq <= end && !signal.aborted) {
        if (await visit(row.envelope)) store.remove(row.seq);
        await breathe();
        row = store.after(dlq, row.seq);
      }
    },
    sendBack: async (letter) => store.add(topic, letter),
  });
}
