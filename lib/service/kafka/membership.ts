// SPDX-License-Identifier: MIT

// kafkajs fetches again only when every handler of the last fetch has returned,
// and it has no hook before a rebalance. To run past a slow record and still
// hand partitions over cleanly, we step in between its runner and its group.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import type { Batch, Cluster } from "kafkajs";
import ConsumerGroup from "kafkajs/src/consumer/consumerGroup.js";
import { noop, sleep } from "../transport/session.ts";

export interface Place {
  topic: string;
  partition: number;
}

export interface Commit extends Place {
  offset: string;
  metadata?: string | null;
}

export interface Pausing {
  /** What the next fetch leaves out. */
  paused: { topic: string; partitions?: number[] }[];
  /** Whether some of that will soon be wanted again. */
  hurry: boolean;
}

export interface Member {
  /** Lets go of every partition. Resolves with the topics to ask for. */
  beforeJoin(): Promise<string[]>;
  afterJoin(): Promise<void>;
  /** It must start afresh: kafkajs would fetch on, past what was let go. */
  joinFailed(error: unknown): void;
  beforeFetch(): Pausing;
  /** The batch covers the offsets from `from` up to `to`, gaps included. */
  onBatch(batch: Batch, from: number, to: number): void;
}

const joining = new WeakMap<Cluster, (group: any) => void>();

// Only a consumer that a Membership has claimed is changed.
const { connect } = ConsumerGroup.prototype;
ConsumerGroup.prototype.connect = function (this: any): Promise<void> {
  joining.get(this.cluster)?.(this);
  return connect.call(this);
};

/** After an empty fetch, how long the next waits for a full partition. */
const PATIENCE_MS = 25;

export class Membership {
  readonly #member: Member;
  #group: any;
  #join?: Promise<void>;
  #generation = 0;
  #rejoin = false;
  #cameEmpty = false;

  /** Make it before `consumer.run`, which then calls no handler of its own. */
  constructor(cluster: Cluster, member: Member) {
    this.#member = member;
    joining.set(cluster, (group) => {
      const { joinAndSync, fetch, maxWaitTime } = group;
      this.#group = group;
      // Each broker has a fetcher, and any of them may ask to join.
      group.joinAndSync = () =>
        this.#join ??= this.#joinWith(joinAndSync.bind(group)).then(
          () => this.#join = undefined,
          (error) => (member.joinFailed(error), Promise.reject(error)),
        );
      group.fetch = (node: unknown) =>
        this.#fetchWith(() => fetch.call(group, node), maxWaitTime);
    });
  }

  /** Starts a rebalance at the next fetch, without leaving the group. */
  rejoin(): void {
    this.#rejoin = true;
  }

  commit(commits: Commit[]): Promise<void> {
    const topics = new Map<string, Commit[]>();
    for (const commit of commits) {
      topics.set(commit.topic, [...topics.get(commit.topic) ?? [], commit]);
    }
    return this.#group.commitOffsets({
      topics: [...topics].map(([topic, partitions]) => ({ topic, partitions })),
    });
  }

  async #joinWith(join: () => Promise<void>): Promise<void> {
    const group = this.#group;
    this.#generation++;
    const beat = (): unknown => group.heartbeat({ interval: 0 }).catch(noop);
    const beating = setInterval(beat, Math.min(1000, group.sessionTimeout / 4));
    const topics = await this.#member.beforeJoin()
      .finally(() => clearInterval(beating));
    this.#rejoin = false;

    // With any other start, kafkajs would skip to the end after a deletion.
    for (const topic of topics) {
      group.topicConfigurations[topic] = { fromBeginning: true };
    }
    group.topicsSubscribed = topics;
    await group.cluster.addMultipleTargetTopics(topics);
    await join();
    await this.#member.afterJoin();
  }

  async #fetchWith(fetch: () => Promise<any[]>, wait: number): Promise<[]> {
    const group = this.#group;
    const until = this.#cameEmpty ? Date.now() + PATIENCE_MS : 0;
    while (this.#member.beforeFetch().hurry && Date.now() < until) {
      await sleep(2);
    }
    await this.#join;
    if (this.#rejoin) {
      const type = "REBALANCE_IN_PROGRESS";
      throw Object.assign(new Error("rejoining"), { type });
    }
    const { paused, hurry } = this.#member.beforeFetch();
    const { subscriptionState } = group;
    subscriptionState.resume(
      group.topicsSubscribed.map((topic: string) => ({ topic })),
    );
    subscriptionState.pause(paused);
    group.maxWaitTime = hurry ? 1 : wait;

    const generation = this.#generation;
    const batches = (await fetch()).filter((b) => b.rawMessages.length > 0);
    this.#cameEmpty = batches.length === 0;
    for (const batch of batches) {
      if (generation !== this.#generation) break; // Our place has changed.
      const { topic, partition, fetchedOffset } = batch;
      // A partition whose leader is moving can be fetched from two brokers.
      const next = group.offsetManager.nextOffset(topic, partition);
      if (next.toString() !== fetchedOffset) continue;
      const offset = batch.lastOffset();
      this.#member.onBatch(batch, +fetchedOffset, +offset + 1);
      group.resolveOffset({ topic, partition, offset }); // It commits nothing.
    }
    return [];
  }
}
