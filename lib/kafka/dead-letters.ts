// SPDX-License-Identifier: MIT

// Looking into a DLQ topic, and taking letters out of it.

import type { Envelope } from "../pump.ts";
import {
  type DeadLetters,
  dlqOf,
  type Running,
  waitQueueOf,
} from "../transport/contract.ts";
import {
  deadLettersIn,
  IN_HAND,
  type LetterStore,
  missingNotice,
  runToEnd,
} from "../transport/dead-letters.ts";
import { checkedName, checkName } from "../transport/options.ts";
import { type Session, sleep, stayConnected } from "../transport/session.ts";
import { errorText } from "../values.ts";
import { explain, hasCode } from "./client.ts";
import { asGroup, type Connection } from "./connection.ts";
import { lock, lockOf } from "./lock.ts";
import { type Found, recordsOf } from "./reader.ts";
import { fromRecord } from "./record.ts";
import { SettledLetters } from "./settled.ts";

const POLL_MS = 250;
const PURGED_TOGETHER = 1000;

const letterOf = (found: Found): Envelope =>
  fromRecord(found, found.record, true).envelope;

export function deadLetters(
  kafka: Connection,
  given: Running & { topic: string; group?: string },
): DeadLetters {
  const { topic, log, signal } = checkedName(given);
  const { group = topic } = given;
  checkName("group", group);
  const [dlq, replays] = [dlqOf(group), waitQueueOf(group, 0)];
  const broker = asGroup(kafka, lockOf(dlq));
  const listTopics = (): Promise<string[]> =>
    kafka.admin((admin) => admin.listTopics());

  /** A subscription may have no DLQ yet. A name that nobody uses is a slip. */
  async function exists(): Promise<boolean> {
    kafka.checkOpen();
    const topics = await listTopics();
    if (topics.includes(dlq)) return true;
    const used = topics.includes(topic) && (group === topic ||
      (await kafka.admin((admin) => admin.fetchOffsets({ groupId: group })))
          .length > 0);
    if (used) return false;
    const lacking = topics.includes(topic)
      ? `group ${group}`
      : `topic ${topic}`;
    throw new Error(`${kafka.name} has no ${dlq}, and no ${lacking}`);
  }

  async function open(session: Session): Promise<{
    settled: SettledLetters;
    records(next?: Map<number, number>): AsyncGenerator<Found>;
  }> {
    // This consumer never joins a group: we only borrow its connections.
    const { cluster } = await kafka.consumer(lockOf(dlq), session, log);
    const settled = new SettledLetters(kafka, cluster, dlq);
    await settled.load(await listTopics());
    return { settled, records: (next) => recordsOf(cluster, dlq, next) };
  }

  function watch(show: (letter: Envelope) => void): Promise<void> {
    kafka.checkOpen();
    const notice = missingNotice({ dlq, log });
    async function follow(session: Session, there: boolean): Promise<void> {
      while (!there && !session.signal.aborted) {
        notice();
        await sleep(POLL_MS, session.signal);
        there = (await listTopics()).includes(dlq);
      }
      if (session.signal.aborted) return;
      const { settled, records } = await open(session);
      for (const next = new Map(); !session.signal.aborted;) {
        for await (const found of records(next)) {
          if (session.signal.aborted) return;
          if (!settled.has(found)) {
            await session.work(() => show(letterOf(found)));
          }
        }
        await sleep(POLL_MS, session.signal);
      }
    }
    return stayConnected(
      broker,
      { queue: dlq, log, signal },
      async (session) => {
        const there = (await listTopics()).includes(dlq);
        const following = follow(session, there)
          .catch((error) => session.lose(explain(error)));
        session.onEnd(() => following);
      },
    );
  }

  const look: LetterStore["look"] = async (visit) => {
    if (!await exists()) return;
    await runToEnd(broker, signal, async (session) => {
      const { settled, records } = await open(session);
      for await (const found of records()) {
        if (session.signal.aborted) return;
        if (!settled.has(found)) await visit(letterOf(found));
      }
    }).catch(explained);
  };

  const remove: LetterStore["remove"] = async (choose, replayOf) => {
    let count = 0;
    if (!await exists()) return count;
    await runToEnd(broker, signal, async (session) => {
      await lock(kafka, session, dlq, log);
      await session.work(() => sweep(session));
    }).catch(explained);
    return count;

    async function sweep(session: Session): Promise<void> {
      const { settled, records } = await open(session);
      const hand: Found[] = [];
      async function settleHand(): Promise<void> {
        if (hand.length === 0) return;
        if (count === 0) await settled.prepare();
        const copies = replayOf ? hand.map(letterOf).map(replayOf) : [];
        await Promise.all(copies.map((c) => kafka.produce(replays, c, topic)));
        await settled.add(hand);
        count += hand.splice(0).length;
      }

      const kept = new Set<number>(); // Partitions in which a letter stays.
      const cutBefore = new Map<number, number>();
      for await (const found of records()) {
        if (session.signal.aborted) break;
        if (!settled.has(found)) {
          if (await choose(letterOf(found))) hand.push(found);
          else kept.add(found.partition);
        }
        if (!kept.has(found.partition)) {
          cutBefore.set(found.partition, +found.record.offset + 1);
        }
        if (hand.length >= (replayOf ? IN_HAND : PURGED_TOGETHER)) {
          await settleHand();
        }
      }
      await settleHand();
      await settled.cut(cutBefore).catch((error) => {
        const need = hasCode(error, /AUTHORIZATION/)
          ? "the Delete ACL"
          : "a later run";
        log.warn(
          `settled letters stay on disk, for want of ${need}: ${
            errorText(error)
          }`,
        );
      });
    }
  };

  return deadLettersIn({ topic, dlq, log, signal, watch, look, remove });
}

/** An error of kafkajs's is put in plain words. The caller's own is left. */
function explained(error: unknown): never {
  throw /^KafkaJS/.test(Object(error).name) ? explain(error) : error;
}
