// SPDX-License-Identifier: MIT

// Feeds a group's records to the lanes, and commits what they have settled.

import { delayOf } from "../../../kafka.ts";
import type { Log } from "../../pump.ts";
import type { Lanes } from "../../transport/lanes.ts";
import type { Session } from "../../transport/session.ts";
import { type Client, TopicGoneError } from "../client/client.ts";
import { type Commit, commitsOf, stillTrue } from "./commits.ts";
import type { Connection } from "../client/connection.ts";
import { explain, incurable } from "../client/errors.ts";
import { FetchHistory, STALL_MS } from "./fetch-history.ts";
import type { FetchedRecord } from "../client/fetched-record.ts";
import { retryTopicsInUse } from "./group.ts";
import {
  inWords,
  isReplaced,
  nameOf,
  type TopicPartition,
  watermarksAt,
  watermarksOf,
} from "../client/log.ts";
import {
  type Answer,
  type Member,
  Membership,
  type Pausing,
} from "../client/membership.ts";
import { Partition } from "./partition.ts";
import { retryTopics, Trimmer } from "./retry-topics.ts";

/** One receiver's wishes, and what it remembers from session to session. */
export interface Reading {
  topic: string;
  group: string;
  concurrency: number;
  log: Log;
  lanes(session: Session): Lanes;
  /** Resolves with false if the record was not acked. */
  handle(
    at: TopicPartition,
    record: FetchedRecord,
    redeliveries: number,
    signal: AbortSignal,
  ): Promise<boolean>;
  /** Only until the first join: a source that is made again is read whole. */
  mayStartAtEnd: boolean;
  /**
   * What we settled but could not commit. Without it, a handler that blocks
   * until we are evicted would be given the same record for ever.
   */
  uncommitted: Map<string, FetchedRecord[]>;
  /** Partitions whose logs were replaced, until a commit has said so. */
  replaced: Set<string>;
}

const COMMIT_MS = 100;
const TRIM_MS = 10_000;

export class GroupConsumer implements Member {
  readonly #kafka: Connection;
  readonly #session: Session;
  readonly #reading: Reading;
  readonly #client: Client;
  readonly #membership: Membership;
  readonly #trimmer: Trimmer;
  readonly #topics: Set<string>;
  readonly #partitions = new Map<string, Partition>();
  readonly #histories = new Map<string, FetchHistory>();
  /** There are none until the first join. */
  #lanes?: Lanes;
  #commits = Promise.resolve();

  constructor(kafka: Connection, session: Session, reading: Reading) {
    const { topic, group, log } = reading;
    this.#kafka = kafka;
    this.#session = session;
    this.#reading = reading;
    this.#topics = new Set([topic]);
    this.#trimmer = new Trimmer(kafka, group, log);
    this.#client = kafka.client();
    const config = kafka.consumerConfig(group);
    this.#membership = new Membership(this.#client, config, this);
  }

  async start(): Promise<void> {
    const [session, client] = [this.#session, this.#client];
    client.endSessionOnTrouble(session, () => this.#lanes !== undefined);
    const committing = setInterval(() => this.#commit(), COMMIT_MS);
    const trimming = setInterval(() => this.#trimmer.trim(), TRIM_MS);
    session.onEnd(async () => {
      clearInterval(committing);
      clearInterval(trimming);
      const committed = this.#letGo();
      await Promise.all([
        client.closeAfter(committed.then(() => this.#membership.leave())),
        committed.then(() => this.#trimmer.trim()),
      ]);
    });
    if (session.signal.aborted) return;
    await this.#membership.start([...this.#topics]);
  }

  /** Makes sure that the group reads this retry topic. */
  include(topic: string): void {
    if (this.#topics.has(topic)) return;
    this.#topics.add(topic);
    this.#membership.rejoin();
  }

  async beforeJoin(): Promise<string[]> {
    await this.#letGo();
    const { group } = this.#reading;
    const all = await this.#kafka.admin((admin) => retryTopics(admin, group));
    for (const topic of all) this.#topics.add(topic);
    return [...this.#topics];
  }

  async afterJoin(assigned: TopicPartition[]): Promise<void> {
    const { topic, group } = this.#reading;
    const wasHereFirst = this.#lanes !== undefined;
    const commits = await this.#kafka.admin(async (admin) => {
      const inUse = await retryTopicsInUse(
        admin,
        { group, topic },
        wasHereFirst,
        this.#session.signal,
      );
      for (const retryTopic of inUse) this.include(retryTopic);
      return commitsOf(admin, group);
    });
    if (!commits.some((commit) => commit.topic === topic)) {
      if (this.#reading.mayStartAtEnd) await this.#skipToEnd();
    }
    this.#reading.mayStartAtEnd = false;

    const inherited = await this.#inherit(assigned, commits);
    if (this.#session.signal.aborted) return;
    for (const topicPartition of assigned) {
      this.#add(topicPartition, inherited.get(nameOf(topicPartition)));
    }
    this.#lanes = this.#reading.lanes(this.#session);
  }

  onCrash(error: unknown): void {
    this.#session.lose(explain(error));
  }

  beforeFetch(): Pausing {
    if (this.#session.signal.aborted) { // Only the heartbeats go on.
      return {
        paused: [...this.#topics].map((topic) => ({ topic })),
        hurry: false,
      };
    }
    const { topic, concurrency } = this.#reading;
    const all = [...this.#partitions.values()];
    const full = all.filter((partition) => partition.isFull(concurrency));
    // With work enough for every handler, only retries need fetching.
    const busy = this.#lanes!.backlog > Math.max(1000, 2 * concurrency);
    return {
      paused: [
        ...full.map((p) => ({ topic: p.topic, partitions: [p.partition] })),
        ...busy ? [{ topic }] : [],
      ],
      hurry: (busy ? all : full).some((partition) => partition.isMoving()),
    };
  }

  async check(answer: Answer): Promise<boolean> {
    const history = this.#histories.get(nameOf(answer));
    if (!history) return false; // We have let go.
    history.see(answer, Date.now());
    if (history.hasJustStalled()) this.#reading.log.warn(stalled(answer));
    if (!history.wantsCheck(answer, Date.now())) return true;

    const { landmark } = this.#partitions.get(nameOf(answer))!;
    const { cluster } = this.#membership;
    if (await isReplaced(cluster, answer, landmark)) {
      this.#startOver(answer);
      return false;
    }
    history.onChecked();
    return true;
  }

  take(answer: Answer): void {
    if (this.#session.signal.aborted || answer.to === answer.from) return;
    this.#partitions.get(nameOf(answer))?.take(answer);
  }

  async onOutOfRange(
    topicPartition: TopicPartition,
    offset: number,
  ): Promise<void> {
    const { cluster } = this.#membership;
    const partition = this.#partitions.get(nameOf(topicPartition));
    const { start } = await watermarksAt(cluster, topicPartition);
    if (
      !partition || partition !== this.#partitions.get(nameOf(topicPartition))
    ) return;
    if (start <= offset) {
      // The log was too short, though it may have grown again since.
      for (const landmark of [{ offset: offset - 1 }, partition.landmark]) {
        if (await isReplaced(cluster, topicPartition, landmark)) {
          this.#startOver(topicPartition);
        }
      }
      return;
    }
    const what = `${start - offset} records of ${inWords(topicPartition)}`;
    this.#reading.log.error(`Kafka deleted ${what}, before we read them`);
    partition.take({ records: [], to: start });
    this.#membership.seek(topicPartition, start);
  }

  /** A commit, so that a restart or a new partition can't skip any further. */
  async #skipToEnd(): Promise<void> {
    const watermarks = await watermarksOf(
      this.#membership.cluster,
      this.#reading.topic,
    );
    await this.#membership.commit(
      watermarks.map((each) => ({ ...each, offset: each.end, settled: [] })),
    );
  }

  /** Keeps the commits that still hold, and takes back the others. */
  async #inherit(
    assigned: TopicPartition[],
    all: Commit[],
  ): Promise<Map<string, Commit>> {
    const { replaced, log } = this.#reading;
    const { cluster } = this.#membership;
    const names = new Set(assigned.map(nameOf));
    const ours = all.filter((commit) => names.has(nameOf(commit)));
    const unrefuted = ours.filter((commit) => !replaced.has(nameOf(commit)));
    await cluster.refreshMetadata(); // A leader that moves causes a rebalance.
    const good = new Set(await stillTrue(cluster, unrefuted));
    for (const commit of ours.filter((each) => !good.has(each))) {
      if (!replaced.has(nameOf(commit))) log.error(startingOver(commit));
      const { start } = await watermarksAt(cluster, commit);
      const { topic, partition } = commit;
      await this.#membership
        .commit([{ topic, partition, offset: start, settled: [] }]);
    }
    replaced.clear();
    return new Map([...good].map((commit) => [nameOf(commit), commit]));
  }

  /** What we hold is from another log, so we drop it all, as at a rebalance. */
  #startOver(topicPartition: TopicPartition): void {
    const { replaced, log } = this.#reading;
    if (!replaced.has(nameOf(topicPartition))) {
      log.error(startingOver(topicPartition));
    }
    replaced.add(nameOf(topicPartition));
    this.#membership.rejoin();
  }

  #add(topicPartition: TopicPartition, commit?: Commit): void {
    const { topic, concurrency, uncommitted, handle } = this.#reading;
    const [name, retry] = [
      nameOf(topicPartition),
      topicPartition.topic !== topic,
    ];
    const before = { commit, records: uncommitted.get(name) };
    uncommitted.delete(name);

    const run = (record: FetchedRecord): void => {
      // One at a time, a whole partition keeps its order. Otherwise a key does.
      const lane = concurrency === 1 ? name : record.keyText();
      this.#lanes!.add(lane, async (redeliveries, signal) => {
        const settled = await handle(partition, record, redeliveries, signal);
        if (settled) partition.settle(record);
        return settled;
      }, retry);
    };
    const delay = retry ? delayOf(topicPartition.topic) : 0;
    const partition: Partition = new Partition(
      topicPartition,
      delay,
      before,
      run,
    );
    this.#partitions.set(name, partition);
    this.#histories.set(name, new FetchHistory(Date.now()));
  }

  /** Waits for the messages in hand, commits, and forgets the rest. */
  async #letGo(): Promise<void> {
    await this.#lanes?.close();
    await this.#commit();
    for (const [name, partition] of this.#partitions) {
      this.#reading.uncommitted.set(name, partition.close());
    }
    this.#partitions.clear();
    this.#histories.clear();
  }

  /** One at a time, so that a later offset is never overwritten. */
  #commit(): Promise<void> {
    return this.#commits = this.#commits.then(() => this.#commitMoved());
  }

  async #commitMoved(): Promise<void> {
    // Our offsets mean nothing in a new topic of the same name.
    if (this.#session.signal.reason instanceof TopicGoneError) return;
    const moved = [...this.#partitions.values()].filter((p) => p.moved);
    if (moved.length === 0) return;
    const commits = moved.map((partition) => partition.toCommit());
    for (const partition of moved) partition.moved = false;
    try {
      await this.#membership.commit(commits);
      for (const partition of moved) partition.committed();
      this.#trimmer.onCommit(commits);
    } catch (error) {
      for (const partition of moved) partition.moved = true;
      // Any other trouble shows in a heartbeat too, and kafkajs acts on it.
      if (incurable(error)) this.#session.lose(explain(error));
    }
  }
}

const startingOver = (topicPartition: TopicPartition): string =>
  `${
    inWords(topicPartition)
  }, is no longer the log that the group was reading: ` +
  "it was deleted, lost or cut short. Reading it from its start";

const stalled = (answer: Answer): string =>
  `${inWords(answer)}, has not moved from offset ${answer.from} in ` +
  `${STALL_MS / 1000} s, though it ends at ${answer.end}. ` +
  "Look for a producer that has left a transaction open";
