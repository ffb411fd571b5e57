// SPDX-License-Identifier: MIT

// Feeds a group's records to the lanes, and commits what they have settled.

import type { Batch, Cluster, KafkaMessage } from "kafkajs";
import type { Log } from "../pump.ts";
import type { Lanes } from "../transport/lanes.ts";
import { noop, type Session } from "../transport/session.ts";
import { explain, GONE, incurable } from "./client.ts";
import type { Connection } from "./connection.ts";
import { commitsOf, retryTopicsInUse } from "./group.ts";
import {
  type Member,
  Membership,
  type Pausing,
  type Place,
} from "./membership.ts";
import { Partition } from "./partition.ts";
import { type Range, rangesFromText } from "./progress.ts";
import { edgesOf } from "./reader.ts";
import { delayOf, keepTrimmed, retryTopics } from "./topics.ts";

export interface Reading {
  topic: string;
  group: string;
  fromBeginning: boolean;
  concurrency: number;
  lanes(session: Session): Lanes;
  log: Log;
  /**
   * What we settled but could not commit. It outlives a session, or a handler
   * that blocks until we are evicted would be given the same record for ever.
   */
  uncommitted: Map<string, KafkaMessage[]>;
  /** Resolves with false if the record was not acked. */
  handle(
    at: Place,
    record: KafkaMessage,
    redeliveries: number,
    signal: AbortSignal,
  ): Promise<boolean>;
}

const COMMIT_MS = 100;

const nameOf = ({ topic, partition }: Place): string => `${topic}/${partition}`;

export class GroupConsumer implements Member {
  readonly #kafka: Connection;
  readonly #session: Session;
  readonly #reading: Reading;
  readonly #topics: Set<string>;
  readonly #partitions = new Map<string, Partition>();
  readonly #inherited = new Map<string, Range[]>();
  #lanes: Lanes;
  #cluster!: Cluster;
  #membership!: Membership;
  #commits = Promise.resolve();

  constructor(kafka: Connection, session: Session, reading: Reading) {
    this.#kafka = kafka;
    this.#session = session;
    this.#reading = reading;
    this.#topics = new Set([reading.topic]);
    this.#lanes = reading.lanes(session);
  }

  async start(): Promise<void> {
    const [session, { group, log }] = [this.#session, this.#reading];
    const { consumer, cluster } = await this.#kafka.consumer(
      group,
      session,
      log,
    );
    this.#cluster = cluster;
    this.#membership = new Membership(cluster, this);
    keepTrimmed({ session, consumer, log }, this.#kafka.admin, group);
    const committing = setInterval(() => this.#commit(), COMMIT_MS);
    session.onEnd(() => (clearInterval(committing), this.#letGo()));
    await consumer.subscribe({ topics: [...this.#topics] });
    if (!session.signal.aborted) await consumer.run({ autoCommit: false });
  }

  /** Makes sure that the group reads this retry topic. */
  include(topic: string): void {
    if (this.#topics.has(topic)) return;
    this.#topics.add(topic);
    this.#membership?.rejoin();
  }

  async beforeJoin(): Promise<string[]> {
    await this.#letGo();
    const { group } = this.#reading;
    const all = await this.#kafka.admin((admin) => retryTopics(admin, group));
    for (const topic of all) this.#topics.add(topic);
    return [...this.#topics];
  }

  async afterJoin(): Promise<void> {
    const { topic, group, fromBeginning } = this.#reading;
    const commits = await this.#kafka.admin(async (admin) => {
      const inUse = await retryTopicsInUse(admin, group, topic);
      for (const retryTopic of inUse) this.include(retryTopic);
      return commitsOf(admin, group);
    });
    // A commit, so that a restart or a new partition can't skip any further.
    if (!fromBeginning && !commits.some((commit) => commit.topic === topic)) {
      await this.#membership.commit(await edgesOf(this.#cluster, topic, "end"));
    }
    this.#inherited.clear();
    for (const commit of commits) {
      const ranges = rangesFromText(+commit.offset, commit.metadata ?? null);
      this.#inherited.set(nameOf(commit), ranges);
    }
    this.#lanes = this.#reading.lanes(this.#session);
  }

  joinFailed(error: unknown): void {
    this.#session.lose(explain(error));
  }

  beforeFetch(): Pausing {
    const { topic, concurrency } = this.#reading;
    const all = [...this.#partitions.values()];
    const full = all.filter((partition) => partition.isFull(concurrency));
    // With work enough for every handler, only retries need fetching.
    const busy = this.#lanes.backlog > Math.max(1000, 2 * concurrency);
    return {
      paused: [
        ...full.map((p) => ({ topic: p.topic, partitions: [p.partition] })),
        ...busy ? [{ topic }] : [],
      ],
      hurry: (busy ? all : full).some((partition) => partition.isMoving()),
    };
  }

  onBatch(batch: Batch, from: number, to: number): void {
    if (this.#session.signal.aborted) return;
    const partition = this.#partitions.get(nameOf(batch)) ?? this.#add(batch);
    if (!partition.take(batch.messages, from, to)) this.#session.lose(GONE);
  }

  #add(place: Place): Partition {
    const { topic, group, concurrency, uncommitted, handle } = this.#reading;
    const [name, retry] = [nameOf(place), place.topic !== topic];
    const before = {
      ranges: this.#inherited.get(name),
      records: uncommitted.get(name),
    };
    uncommitted.delete(name);
    const delay = retry ? delayOf(group, place.topic) : 0;
    const partition: Partition = new Partition(
      place,
      delay,
      before,
      (record) => {
        // One at a time, a whole partition keeps its order. Otherwise a key
        // does.
        const lane = concurrency === 1 ? name : record.key?.toString("latin1");
        this.#lanes.add(lane, async (redeliveries, signal) => {
          const settled = await handle(partition, record, redeliveries, signal);
          if (settled) partition.settle(record);
          return settled;
        }, retry);
      },
    );
    this.#partitions.set(name, partition);
    return partition;
  }

  /** Waits for the messages in hand, commits, and forgets the rest. */
  async #letGo(): Promise<void> {
    await this.#lanes.close();
    await this.#commit();
    for (const [name, partition] of this.#partitions) {
      this.#reading.uncommitted.set(name, partition.close());
    }
    this.#partitions.clear();
  }

  /** One at a time, so that a later offset is never overwritten. */
  #commit(): Promise<void> {
    return this.#commits = this.#commits.then(async () => {
      // Our offsets mean nothing in a new topic of the same name.
      if (this.#session.signal.reason === GONE) return;
      const moved = [...this.#partitions.values()].filter((p) => p.moved);
      if (moved.length === 0) return;
      const commits = moved.map((partition) => partition.toCommit());
      for (const partition of moved) partition.moved = false;
      try {
        await this.#membership.commit(commits);
        for (const partition of moved) partition.committed();
      } catch (error) {
        for (const partition of moved) partition.moved = true;
        // Any other trouble shows in a heartbeat too, and kafkajs acts on it.
        if (incurable(error)) this.#session.lose(explain(error));
      }
    }).catch(noop);
  }
}
