// SPDX-License-Identifier: MIT

// Looking into a DLQ topic, and taking letters out of it.

import type { Cluster } from "kafkajs";
import type { Envelope } from "../pump.ts";
import { dlqOf, waitQueueOf } from "../transport/contract.ts";
import {
  type LetterStore,
  missingNotice,
  runToEnd,
} from "../transport/dead-letters.ts";
import { checkName, type Named } from "../transport/options.ts";
import { type Session, sleep, stayConnected } from "../transport/session.ts";
import { errorText } from "../report.ts";
import { explain, hasCode } from "./client.ts";
import { asGroup, type Connection } from "./connection.ts";
import { lock, lockOf } from "./lock.ts";
import { type Found, recordsOf } from "./reader.ts";
import { fromRecord } from "./record.ts";
import { SettledLetters } from "./settled.ts";
import { countWaiting } from "./waiting.ts";

const IN_HAND = 10;
const POLL_MS = 250;
const PURGED_TOGETHER = 1000;

const letterOf = (found: Found): Envelope =>
  fromRecord(found, found.record, true).envelope;

export function letterStore(
  kafka: Connection,
  named: Named,
  given: { group?: string },
): LetterStore {
  const { topic, log, signal } = named;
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

  /** This consumer never joins a group: we only borrow its connections. */
  const connect = async (session: Session): Promise<Cluster> =>
    (await kafka.consumer(lockOf(dlq), session, log)).cluster;

  async function marksIn(cluster: Cluster): Promise<SettledLetters> {
    const settled = new SettledLetters(kafka, cluster, dlq);
    await settled.load(await listTopics());
    return settled;
  }

  function watch(show: (letter: Envelope) => Promise<void>): Promise<void> {
    kafka.checkOpen();
    const notice = missingNotice({ dlq, log });
    async function follow(session: Session, cluster: Cluster): Promise<void> {
      while (!(await listTopics()).includes(dlq)) {
        notice();
        await sleep(POLL_MS, session.signal);
        if (session.signal.aborted) return;
      }
      const settled = await marksIn(cluster);
      for (const next = new Map(); !session.signal.aborted;) {
        for await (const found of recordsOf(cluster, dlq, next)) {
          if (session.signal.aborted) return;
          if (settled.has(found)) continue;
          await session.work(() => show(letterOf(found)));
        }
        await sleep(POLL_MS, session.signal);
      }
    }
    const listener = { queue: dlq, log, signal };
    return stayConnected(broker, listener, async (session) => {
      const following = follow(session, await connect(session))
        .catch((error) => session.lose(explain(error)));
      session.onEnd(() => following);
    });
  }

  const look: LetterStore["look"] = async (pass) => {
    if (!await exists()) return;
    await runToEnd(broker, signal, async (session) => {
      const cluster = await connect(session);
      const settled = await marksIn(cluster);
      for await (const found of recordsOf(cluster, dlq)) {
        if (session.signal.aborted || pass.enough()) return;
        if (!settled.has(found)) await pass.choose(letterOf(found));
      }
    }).catch(explained);
  };

  const remove: LetterStore["remove"] = async (pass, replayOf) => {
    let count = 0;
    if (!await exists()) return count;
    await runToEnd(broker, signal, async (session) => {
      await lock(kafka, session, dlq, log);
      await session.work(() => sweep(session));
    }).catch(explained);
    return count;

    async function sweep(session: Session): Promise<void> {
      const cluster = await connect(session);
      const settled = await marksIn(cluster);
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
      for await (const found of recordsOf(cluster, dlq)) {
        if (session.signal.aborted || pass.enough()) break;
        if (!settled.has(found)) {
          if (await pass.choose(letterOf(found))) hand.push(found);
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

  const waiting: LetterStore["waiting"] = () =>
    kafka.admin((admin) => countWaiting(admin, group));
  return { ...named, dlq, watch, look, remove, waiting };
}

/** An error of kafkajs's is put in plain words. The caller's own is left. */
function explained(error: unknown): never {
  throw /^KafkaJS/.test(Object(error).name) ? explain(error) : error;
}
