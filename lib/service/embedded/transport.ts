// SPDX-License-Identifier: MIT

// What ack, reject, defer and don't-ack mean with no broker: a durable queue in
// one SQLite file, which processes on one machine can share.

// deno-lint-ignore-file require-await -- SQLite is synchronous.

import { setImmediate as breathe } from "node:timers/promises";
import { countIn } from "../envelope.ts";
import { errorText } from "../report.ts";
import { dlqOf, type Transport } from "../transport/contract.ts";
import { transportOn } from "../transport/driver.ts";
import { checkOptions, checkWhole } from "../transport/options.ts";
import type { Receiver } from "../transport/receiver.ts";
import { sleep } from "../transport/session.ts";
import { letterStore } from "./dead-letters.ts";
import { Store } from "./store.ts";

export interface EmbeddedOptions {
  /** The file, which is created if need be. */
  path: string;
  /** How long a killed receiver keeps its message from others. Default: 5 s. */
  lease?: number;
}

const POLL_MS = 50;

export async function connect(options: EmbeddedOptions): Promise<Transport> {
  checkOptions("connect", options, ["path", "lease"]);
  const { path, lease = 5000 } = options;
  checkWhole("lease", lease, 100);
  const store = await Store.open(path);
  return transportOn({
    kind: "the embedded queue",
    async send(topic, envelope) {
      store.add(topic, { ...envelope, sent: true });
      await breathe(); // Or a loop of sends would never notice Ctrl-C.
    },
    sendCopy: async (topic, copy) => store.add(topic, { ...copy, sent: true }),
    receive: (receiver) => receive(store, lease, receiver),
    letters: (of) => letterStore(store, of),
    close: async () => store.close(),
  });
}

async function receive<T>(
  store: Store,
  lease: number,
  receiver: Receiver<T>,
): Promise<void> {
  const { concurrency, grace, signal } = receiver.subscription;
  if (concurrency > 1) {
    throw new RangeError(
      `concurrency must be 1 on the embedded queue: got ${concurrency}`,
    );
  }
  const overstayed = new AbortController();
  let graceTimer: ReturnType<typeof setTimeout> | undefined;
  signal.addEventListener("abort", () => {
    graceTimer = setTimeout(() => overstayed.abort(), grace);
  });
  await poll(store, lease, receiver, overstayed.signal)
    .finally(() => clearTimeout(graceTimer));
}

async function poll<T>(
  store: Store,
  lease: number,
  receiver: Receiver<T>,
  overstayed: AbortSignal,
): Promise<void> {
  const { topic, pause, log, signal } = receiver.subscription;
  let unacked = { seq: 0, times: 0 };

  function renew(seq: number): void {
    try {
      store.hold(seq, lease);
    } catch (error) {
      log.warn(`the message in hand may be repeated: ${errorText(error)}`);
    }
  }

  log.info(`waiting for messages on ${topic}`);
  receiver.enter("receiving");
  while (!signal.aborted) {
    const row = store.take(topic, lease);
    if (!row) {
      await sleep(POLL_MS, signal);
      continue;
    }
    const { seq, envelope: { sent, delay: _, ...envelope } } = row;
    // Our headers count only on our own copies: others may forward them.
    const own = !sent && (envelope.headers.OriginalTopic ?? topic) === topic;
    const redeliveries = unacked.seq === seq ? unacked.times : 0;
    const renewing = setInterval(renew, lease / 3, seq);
    await receiver.deliver({
      envelope,
      handledCount: own ? countIn(envelope.headers.HandledCount) : 0,
      redeliveries,
      origin: own ? undefined : { ReplayCount: undefined },
      ack: () => store.remove(seq),
      // It stays at the head, and nobody can take it until the pause is over.
      async dontAck() {
        unacked = { seq, times: redeliveries + 1 };
        store.hold(seq, pause);
      },
      copyToDlq: async (copy) => store.add(dlqOf(topic), copy),
      copyToWaitQueue: async (copy, delay) => store.defer(topic, copy, delay),
    }, overstayed).finally(() => clearInterval(renewing));
    await breathe();
  }
}
