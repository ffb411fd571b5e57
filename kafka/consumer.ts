// SPDX-License-Identifier: MIT

// Reads records one at a time, and moves a partition on only when told to.

import { isDeepStrictEqual } from "node:util";
import type { EachBatchPayload, KafkaMessage } from "kafkajs";
import type { Session } from "../lib/session.ts";
import type { Connection } from "./connection.ts";
import { explain } from "./errors.ts";
import { Pauses } from "./pauses.ts";

export interface Fetched {
  topic: string;
  partition: number;
  record: KafkaMessage;
  /** How often this consumer has rewound to this record. */
  redeliveries: number;
  resolve(): void;
  /**
   * Fetches this record again in `ms`. Its partition waits; the others flow.
   */
  postpone(ms: number): void;
  /** Postpones it, and counts that as a redelivery. */
  rewind(ms: number): void;
}

/** Each partition's last resolved record. It outlives a session. */
export type Settled = Map<string, KafkaMessage>;

export interface Reader {
  group: string;
  topics: string[];
  settled?: Settled;
  /** Only looks: it commits nothing, and its group is deleted afterwards. */
  peek?: boolean;
  onJoin?(): void;
  onRecord(fetched: Fetched): void | Promise<void>;
  /** Tells how far a peek has read, counting transaction markers. */
  onBatchEnd?(partition: number, lastOffset: string): void;
}

/** After this long on one partition, we commit and give the others a turn. */
const TURN_MS = 1000;

export async function consume(
  kafka: Connection,
  session: Session,
  reader: Reader,
): Promise<void> {
  const { group, topics, settled, peek = false } = reader;
  const pauses = new Pauses();
  let joined = false; // Until then, kafkajs may be trying one broker after another.
  const { consumer, heartbeatInterval } = kafka.consumer(
    group,
    pauses.fetchWait,
    (error) => joined && session.lose(error),
  );
  const rewound = new Map<string, { offset: string; times: number }>();

  async function readBatch(payload: EachBatchPayload): Promise<void> {
    const { topic, partition, messages } = payload.batch;
    const place = `${topic}/${partition}`;
    const turnEnds = peek ? Infinity : Date.now() + TURN_MS;
    const [last, before] = [settled?.get(place), rewound.get(place)];
    let resolved: KafkaMessage | undefined;

    // kafkajs fetches from the first offset that is not resolved, so leaving
    // the batch is the rewind. A seek would be applied late, and can outlive a
    // rebalance.
    const postpone = (ms: number): void => pauses.add(ms, payload.pause());

    try {
      for (const record of messages) {
        const { offset } = record;
        const redeliveries = before?.offset === offset ? before.times : 0;
        // A handler that blocks the event loop gets us evicted before we can
        // commit. Handling that record again would do the same, for ever.
        if (last?.offset === offset && isDeepStrictEqual(last, record)) {
          resolved = record;
          continue;
        }
        await reader.onRecord({
          topic,
          partition,
          record,
          redeliveries,
          resolve: () => resolved = record,
          postpone,
          rewind(ms) {
            rewound.set(place, { offset, times: redeliveries + 1 });
            postpone(ms);
          },
        });
        if (resolved !== record || session.signal.aborted) return;
        if (Date.now() > turnEnds) return;
      }
    } finally {
      if (resolved) {
        payload.resolveOffset(resolved.offset);
        settled?.set(place, resolved);
      }
    }
  }

  async function eachBatch(payload: EachBatchPayload): Promise<void> {
    // kafkajs sends no heartbeat while a handler runs. If one fails, so does
    // its own after the batch, and it then rejoins the group.
    const beat = (): unknown => payload.heartbeat().catch(() => {});
    const beating = setInterval(beat, heartbeatInterval / 2);
    await session.work(() => readBatch(payload)); // This never throws.
    clearInterval(beating);
  }

  const { CRASH, END_BATCH_PROCESS, GROUP_JOIN, REQUEST_TIMEOUT } =
    consumer.events;
  consumer.on(CRASH, ({ payload }) => session.lose(explain(payload.error)));
  // Left alone, kafkajs would go on asking a frozen broker for minutes,
  // silently.
  consumer.on(REQUEST_TIMEOUT, () => {
    session.lose(new Error("it has stopped answering"));
  });
  consumer.on(GROUP_JOIN, () => reader.onJoin?.());
  consumer.on(END_BATCH_PROCESS, ({ payload }) => {
    if (session.signal.aborted) return; // The batch may be unfinished.
    reader.onBatchEnd?.(payload.partition, payload.lastOffset);
  });
  session.onEnd(async () => {
    pauses.clear();
    await consumer.disconnect();
    if (peek) await kafka.admin((admin) => admin.deleteGroups([group]));
  });

  await consumer.connect();
  await consumer.subscribe({ topics, fromBeginning: true });
  if (session.signal.aborted) return;
  const autoCommit = !peek;
  await consumer.run({ eachBatch, eachBatchAutoResolve: false, autoCommit });
  joined = true;
  session.ready();
}
