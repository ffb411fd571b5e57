// SPDX-License-Identifier: MIT

// Looking into a DLQ topic, and taking letters out of it.

import type { Cluster } from "kafkajs";
import type { Envelope } from "../../envelope.ts";
import { type Counts, dlqOf, waitQueueOf } from "../../transport/contract.ts";
import { type LetterStore, runToEnd } from "../../transport/dead-letters.ts";
import { MissingDlqError, missingNotice } from "../../transport/missing-dlq.ts";
import { checkName, type Named } from "../../transport/options.ts";
import type { Pass } from "../../transport/pass.ts";
import { type Session, sleep, stayConnected } from "../../transport/session.ts";
import type { Connection } from "../client/connection.ts";
import { throwExplained } from "../client/errors.ts";
import { hasTopic } from "../client/fetch.ts";
import { letterOf } from "../client/record.ts";
import { countsOf, lengthOf } from "./counts.ts";
import { lock } from "./lock.ts";
import { Origins } from "./origins.ts";
import { TopicReader } from "./reader.ts";
import { markOf, SettledLetters } from "./settled.ts";
import { sweep, type Walk } from "./sweep.ts";

const POLL_MS = 250;
/** A DLQ that is made again may be just as long, which no poll would show. */
const POLLS_PER_CHECK = 20;

const remedy = "if the service's consumer group has another name, give it " +
  "with --group (in code, group). Otherwise start its receiver";

export function letterStore(
  kafka: Connection,
  named: Named,
  given: { group?: string },
): LetterStore {
  const { topic, log, signal } = named;
  const { group = topic } = given;
  checkName("group", group);
  const dlq = dlqOf(group);
  const missing = { broker: kafka.name, topic, dlq, remedy, hasGroups: true };

  const reading =
    (task: (cluster: Cluster, session: Session) => Promise<void>) =>
    (session: Session): Promise<void> =>
      kafka.reading((cluster) => task(cluster, session), session);

  async function open(
    cluster: Cluster,
    session: Session,
    origins: Origins,
    pass: Pick<Pass, "choose" | "enough">,
  ): Promise<Walk> {
    const settled = new SettledLetters(kafka, cluster, dlq);
    await settled.load();
    return {
      settled,
      reader: new TopicReader(cluster, dlq),
      choose: async (letter) =>
        await origins.admits(letter) && await pass.choose(letter),
      isOver: () => session.signal.aborted || pass.enough(),
    };
  }

  const watch: LetterStore["watch"] = (show, onRestart) => {
    const notice = missingNotice(missing, log);

    async function follow(cluster: Cluster, session: Session): Promise<void> {
      while (!await hasTopic(cluster, dlq)) {
        const slip = notice();
        if (slip) return session.fail(slip);
        session.announce();
        await sleep(POLL_MS, session.signal);
        if (session.signal.aborted) return;
      }
      onRestart();
      const origins = new Origins(kafka, { ...named, group }, "look");
      const walk = await open(cluster, session, origins, {
        choose: (letter) => session.work(() => show(letter)).then(() => false),
        enough: () => false,
      });
      session.announce();
      for (let polls = 1; !walk.isOver(); polls++) {
        await visitUnread(walk);
        if (!walk.isOver()) await origins.conclude();
        if (polls % POLLS_PER_CHECK === 0) await walk.reader.checkUnchanged();
        await sleep(POLL_MS, session.signal);
      }
    }
    const listener = { queue: dlq, log, signal };
    return stayConnected(kafka, listener, reading(follow));
  };

  async function checkExists(cluster: Cluster): Promise<void> {
    if (!await hasTopic(cluster, dlq)) throw new MissingDlqError(missing);
  }

  function look(pass: Pass): Promise<void> {
    async function visitAll(cluster: Cluster, session: Session): Promise<void> {
      await checkExists(cluster);
      const origins = new Origins(kafka, { ...named, group }, "look");
      await visitUnread(await open(cluster, session, origins, pass));
      if (!session.signal.aborted) await origins.conclude();
    }
    return runToEnd(kafka, signal, reading(visitAll));
  }

  async function remove(
    pass: Pass,
    replayOf?: (letter: Envelope) => Envelope,
  ): Promise<number> {
    const origins = new Origins(kafka, { ...named, group }, "remove");
    const replay = replayOf &&
      ((letter: Envelope) =>
        kafka.produce(waitQueueOf(group, 0), replayOf(letter), topic));
    let count = 0;

    async function sweepAll(cluster: Cluster, session: Session): Promise<void> {
      const walk = await open(cluster, session, origins, pass);
      count = await sweep(walk, log, replay, pass.pace);
    }
    await runToEnd(kafka, signal, async (session) => {
      await kafka.reading(checkExists, session);
      if (replay) await origins.checkReadsNoOther();
      await lock(kafka, session, dlq).catch(throwExplained);
      await session.work(() => reading(sweepAll)(session));
      if (!session.signal.aborted) await origins.conclude();
    });
    return count;
  }

  async function countWith<R>(
    count: (cluster: Cluster) => Promise<R>,
    options?: { isolationLevel: number },
  ): Promise<R> {
    let found: R;
    async function countAll(cluster: Cluster): Promise<void> {
      await checkExists(cluster);
      found = await count(cluster);
    }
    await runToEnd(kafka, signal, (it) => kafka.reading(countAll, it, options));
    signal.throwIfAborted();
    return found!;
  }

  const counts = (): Promise<Counts> =>
    countWith(
      (cluster) => countsOf(kafka, cluster, { topic, group }, signal),
      { isolationLevel: 0 }, // What waits behind an open transaction is stuck.
    );

  const length = (): Promise<number> =>
    countWith(async (cluster) => {
      await new Origins(kafka, { ...named, group }, "look").conclude();
      return await lengthOf(kafka, cluster, dlq);
    });

  return { ...named, dlq, watch, look, remove, counts, length };
}

/** Each letter that the reader has not yet read, unless it is marked. */
async function visitUnread(walk: Walk): Promise<void> {
  for await (const found of walk.reader.read()) {
    for (const record of found.records) {
      const marked = walk.settled.has(markOf(found.partition, record));
      if (!marked) await walk.choose(letterOf(found, record));
      if (walk.isOver()) return;
    }
  }
}
