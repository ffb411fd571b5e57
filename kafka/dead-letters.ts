// SPDX-License-Identifier: MIT

// Looking into a DLQ topic, and taking letters out of it.

import { deadLettersIn, type Visit } from "../lib/dead-letters.ts";
import type { Envelope } from "../lib/pump.ts";
import { runToEnd, type Session, stayConnected } from "../lib/session.ts";
import {
  type DeadLetters,
  dlqOf,
  type Running,
  running,
  waitQueueOf,
} from "../lib/transport.ts";
import { sleep } from "../lib/wait.ts";
import type { Connection } from "./connection.ts";
import { consume, type Reader } from "./consumer.ts";
import { incurable } from "./errors.ts";
import { toEnvelope } from "./record.ts";

type Offsets = { partition: number; low: string; high: string }[];

export function deadLetters(
  kafka: Connection,
  { topic, group = topic, ...rest }: Running & {
    topic: string;
    group?: string;
  },
): DeadLetters {
  const { log, signal } = running(rest);
  const dlq = dlqOf(group);
  const offsets = (): Promise<Offsets> =>
    kafka.admin((admin) => admin.fetchTopicOffsets(dlq));

  // A group of its own starts at the first letter and disturbs nobody.
  function peek(
    session: Session,
    reader: Pick<Reader, "onRecord" | "onBatchEnd">,
  ): Promise<void> {
    const own = { group: `${dlq}.${crypto.randomUUID()}`, topics: [dlq] };
    return consume(kafka, session, { ...reader, ...own, peek: true });
  }

  function watch(show: (letter: Envelope) => void): Promise<void> {
    const { broker } = kafka;
    const listener = { broker, queue: dlq, log, signal, incurable };
    return stayConnected(listener, async (session) => {
      await kafka.declare(topic, [dlq]);
      await peek(session, {
        onRecord(fetched) {
          show(toEnvelope(fetched));
          fetched.resolve();
        },
      });
    });
  }

  // Kafka can't delete one record. So we note where the topic ends, append
  // again the letters that stay, and only then cut off what we have read.
  async function sweep(visit: Visit): Promise<void> {
    await kafka.declare(topic, [dlq]);
    const staying: Envelope[] = [];
    let removed = false;
    const partitions = await readToEnd(async (letter) => {
      if (await visit(letter)) removed = true;
      else staying.push(letter);
    });
    if (!removed) return;
    for (const letter of staying) await kafka.produce(dlq, letter, topic);
    await kafka.admin(async (admin) => {
      await admin.fetchTopicOffsets(dlq); // Loads what the next call relies on.
      await admin.deleteTopicRecords({ topic: dlq, partitions });
    });
  }

  /** Resolves with how far it read, which is the end unless it was stopped. */
  async function readToEnd(
    read: (letter: Envelope) => Promise<void>,
  ): Promise<{ partition: number; offset: string }[]> {
    const atStart = await offsets();
    const ends = new Map(atStart.map((p) => [p.partition, +p.high]));
    const reached = new Map<number, number>();
    function pass(partition: number, offset: string): void {
      const next = Math.max(+offset + 1, reached.get(partition) ?? 0);
      reached.set(partition, Math.min(next, ends.get(partition) ?? 0));
    }
    const finished = (now: Offsets): boolean =>
      now.every(({ partition: p, low }) =>
        Math.max(+low, reached.get(p) ?? 0) >= (ends.get(p) ?? 0)
      );

    if (finished(atStart)) return [];
    await runToEnd(async (session) => {
      await peek(session, {
        onBatchEnd: pass,
        async onRecord(fetched) {
          const { partition, record: { offset } } = fetched;
          // If we have to rejoin our group, we are sent back to the start.
          const seen = +offset < (reached.get(partition) ?? 0);
          if (!seen && +offset < ends.get(partition)!) {
            await read(toEnvelope(fetched));
          }
          pass(partition, offset);
          fetched.resolve();
        },
      });
      // We ask each time, since another sweep may cut off what we are waiting
      // for.
      while (!session.signal.aborted && !finished(await offsets())) {
        await sleep(200, session.signal);
      }
    }, signal);
    return [...reached].map(([partition, n]) => ({
      partition,
      offset: `${n}`,
    }));
  }

  const sendBack = (letter: Envelope): Promise<void> =>
    kafka.produce(waitQueueOf(group, 0), letter, topic);

  return deadLettersIn({ dlq, log, signal, watch, sweep, sendBack });
}
