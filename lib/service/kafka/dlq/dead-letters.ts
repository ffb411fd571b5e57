// SPDX-License-Identifier: MIT

// Looking into a DLQ topic, and taking letters out of it.

import type { Cluster } from "kafkajs";
import type { Envelope } from "../../pump.ts";
import { dlqOf, type Waiting, waitQueueOf } from "../../transport/contract.ts";
import {
  type LetterStore,
  missingNotice,
  type Pass,
  runToEnd,
} from "../../transport/dead-letters.ts";
import { checkName, type Named } from "../../transport/options.ts";
import { type Session, sleep, stayConnected } from "../../transport/session.ts";
import { commitsOf } from "../receive/commits.ts";
import type { Connection } from "../client/connection.ts";
import { asGroup, throwExplained } from "../client/errors.ts";
import { lock, lockOf } from "./lock.ts";
import { hurriedBy } from "../client/patience.ts";
import { TopicReader } from "./reader.ts";
import { letterOf } from "../client/record.ts";
import { countWaiting } from "../receive/retry-topics.ts";
import { SettledLetters } from "./settled.ts";
import { Sweep } from "./sweep.ts";

const POLL_MS = 250;
/** A DLQ that is made again may be just as long, which no poll would show. */
const POLLS_PER_CHECK = 20;

export function letterStore(
  kafka: Connection,
  named: Named,
  given: { group?: string },
): LetterStore {
  const { topic, log, signal } = named;
  const { group = topic } = given;
  checkName("group", group);
  const dlq = dlqOf(group);

  /** A subscription may have no DLQ yet. A name that nobody uses is a slip. */
  async function exists(): Promise<boolean> {
    const topics = await kafka.topics();
    if (topics.includes(dlq)) return true;
    const lacks = (what: string): Error =>
      new Error(`${kafka.name} has no ${dlq}, and no ${what}`);
    if (!topics.includes(topic)) throw lacks(`topic ${topic}`);
    if (group === topic) return false;
    const commits = await kafka.admin((admin) => commitsOf(admin, group));
    if (commits.length === 0) throw lacks(`group ${group}`);
    return false;
  }

  async function open(cluster: Cluster): Promise<Opened> {
    const settled = new SettledLetters(kafka, cluster, dlq);
    await settled.load();
    return { settled, reader: new TopicReader(cluster, dlq) };
  }

  function watch(show: (letter: Envelope) => Promise<void>): Promise<void> {
    const notice = missingNotice({ dlq, log });

    async function follow(session: Session, cluster: Cluster): Promise<void> {
      const { signal } = session;
      while (!(await kafka.topics()).includes(dlq)) {
        session.announce();
        notice();
        await sleep(POLL_MS, signal);
        if (signal.aborted) return;
      }
      const opened = await open(cluster);
      session.announce();
      const visit = (letter: Envelope) => session.work(() => show(letter));
      for (let polls = 1; !signal.aborted; polls++) {
        await visitUnread(opened, visit, () => signal.aborted);
        if (polls % POLLS_PER_CHECK === 0) await opened.reader.checkUnchanged();
        await sleep(POLL_MS, signal);
      }
    }
    return stayConnected(
      kafka,
      { queue: dlq, log, signal },
      (session) => kafka.reading((it) => follow(session, it), session),
    );
  }

  async function look(pass: Pass): Promise<void> {
    if (!await hurriedBy(signal, exists())) return;
    await runToEnd(
      kafka,
      signal,
      (session) =>
        kafka.reading(async (cluster) => {
          const isOver = (): boolean => session.signal.aborted || pass.enough();
          await visitUnread(await open(cluster), pass.choose, isOver);
        }, session),
    );
  }

  async function remove(
    pass: Pass,
    replayOf?: (letter: Envelope) => Envelope,
  ): Promise<number> {
    if (!await hurriedBy(signal, exists())) return 0;
    const replay = replayOf &&
      ((letter: Envelope) =>
        kafka.produce(waitQueueOf(group, 0), replayOf(letter), topic));
    let sweep: Sweep | undefined;

    async function sweepIn(session: Session): Promise<void> {
      const { signal } = session;
      const sweeping = kafka.reading(async (cluster) => {
        sweep = new Sweep({
          ...await open(cluster),
          pass,
          replay,
          log,
          signal,
        });
        await sweep.run();
      }, session);
      await hurriedBy(signal, sweeping);
    }
    const broker = asGroup(kafka.name, lockOf(dlq));
    await runToEnd(broker, signal, async (session) => {
      await lock(kafka, session, dlq).catch(throwExplained);
      await session.work(() => sweepIn(session));
    });
    return sweep?.count ?? 0;
  }

  async function waiting(): Promise<Waiting[]> {
    let counts: Waiting[] = [];
    await runToEnd(asGroup(kafka.name, group), signal, async (session) => {
      counts = await kafka
        .reading((cluster) => countWaiting(kafka, cluster, group), session);
    });
    signal.throwIfAborted();
    return counts;
  }

  return { ...named, dlq, watch, look, remove, waiting };
}

interface Opened {
  reader: TopicReader;
  settled: SettledLetters;
}

/** Each letter that the reader has not yet read, unless it is marked. */
async function visitUnread(
  { reader, settled }: Opened,
  visit: (letter: Envelope) => Promise<unknown>,
  isOver: () => boolean,
): Promise<void> {
  for await (const found of reader.read()) {
    for (const record of found.records) {
      if (!settled.has(found, record)) await visit(letterOf(found, record));
      if (isOver()) return;
    }
  }
}
