// SPDX-License-Identifier: MIT

// kafkajs fetches again only when every handler of the last fetch has returned,
// and it has no hook before a rebalance. To run past a slow record and still
// hand partitions over cleanly, we put its consumer together ourselves, and
// step in between its two parts: the runner and the group.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import kafkajs, { type Cluster, type ConsumerConfig } from "kafkajs";
import ConsumerGroup from "kafkajs/src/consumer/consumerGroup.js";
import Runner from "kafkajs/src/consumer/runner.js";
import Emitter from "kafkajs/src/instrumentation/emitter.js";
import { noop, sleep } from "../../transport/session.ts";
import type { Client } from "./client.ts";
import { type Commit, toMetadata } from "../receive/commits.ts";
import { LastingError } from "./errors.ts";
import type { FetchedRecord } from "./fetched-record.ts";
import { type Landmark, landmarkIn, type TopicPartition } from "./log.ts";

export interface Pausing {
  /** What the next fetch leaves out. */
  paused: { topic: string; partitions?: number[] }[];
  /** Whether some of that will soon be wanted again. */
  hurry: boolean;
}

/** What one fetch says about one partition. */
export interface Answer extends TopicPartition {
  /** Only those that a handler may see. */
  records: FetchedRecord[];
  /** It covers the offsets from `from` up to `to`, gaps included. */
  from: number;
  to: number;
  /** Where the log ends. */
  end: number;
  landmark?: Landmark;
  /** For how long the broker may have had the fetch open, in ms. */
  openFor: number;
}

export interface Member {
  /** Lets go of every partition. Resolves with the topics to ask for. */
  beforeJoin(): Promise<string[]>;
  afterJoin(assigned: TopicPartition[]): Promise<void>;
  beforeFetch(): Pausing;
  /** Says whether to take the answer. */
  check(answer: Answer): Promise<boolean>;
  take(answer: Answer): void;
  /** The log doesn't have the offset that was to be fetched. */
  onOutOfRange(topicPartition: TopicPartition, offset: number): Promise<void>;
  /** It must start afresh: kafkajs would fetch on, past what was let go. */
  onCrash(error: unknown): void;
}

/** kafkajs's runner joins the group again when a fetch throws this. */
class RejoinError extends Error {
  readonly type = "REBALANCE_IN_PROGRESS";
}

/** After an empty fetch, how long the next waits for a full partition. */
const PATIENCE_MS = 25;

export class Membership {
  readonly cluster: Cluster;
  readonly #member: Member;
  readonly #config: ConsumerConfig;
  readonly #group: any;
  readonly #runner: any;
  #join?: Promise<void>;
  #generation = 0;
  #rejoin = false;
  #cameEmpty = false;

  constructor(client: Client, config: ConsumerConfig, member: Member) {
    checkHeartbeat(config);
    this.#member = member;
    this.#config = config;
    const { groupId, heartbeatInterval, readUncommitted } = config;
    const { partitionAssigners = [kafkajs.PartitionAssigners.roundRobin] } =
      config;
    const isolationLevel = readUncommitted ? 0 : 1;
    const cluster = client.createCluster({ ...config, isolationLevel });
    const logger = client.kafka.logger();
    const shared = {
      logger,
      retry: { ...client.retry, ...config.retry },
      instrumentationEmitter: new Emitter(),
      autoCommit: false,
    };
    this.cluster = cluster;
    this.#group = new ConsumerGroup({
      rackId: "",
      ...config,
      ...shared,
      cluster,
      isolationLevel,
      topics: [],
      topicConfigurations: {},
      assigners: partitionAssigners
        .map((create) => create({ groupId, logger, cluster })),
    });
    this.#runner = new Runner({
      ...shared,
      consumerGroup: this.#group,
      heartbeatInterval,
      onCrash: (error: unknown) => member.onCrash(error),
    });
    this.#stepIn(this.#group);
  }

  /** Resolves once it has joined, or has crashed. */
  async start(topics: string[]): Promise<void> {
    await this.cluster.connect();
    await this.cluster.addMultipleTargetTopics(topics);
    await this.#runner.start();
  }

  async leave(): Promise<void> {
    // A runner that has crashed, or never ran, doesn't leave by itself.
    await this.#runner.stop();
    await this.#group.leave().catch(noop);
    await this.cluster.disconnect();
  }

  /** Starts a rebalance at the next fetch, without leaving the group. */
  rejoin(): void {
    this.#rejoin = true;
  }

  /** The partition's next fetch starts here. It commits nothing. */
  seek({ topic, partition }: TopicPartition, offset: number): void {
    this.#group.resolveOffset({ topic, partition, offset: offset - 1 });
  }

  commit(commits: Commit[]): Promise<void> {
    const topics = new Map<string, object[]>();
    for (const commit of commits) {
      const { topic, partition, offset } = commit;
      if (!topics.has(topic)) topics.set(topic, []);
      const metadata = toMetadata(commit) || null;
      topics.get(topic)!.push({ partition, offset: `${offset}`, metadata });
    }
    return this.#group.commitOffsets({
      topics: [...topics].map(([topic, partitions]) => ({ topic, partitions })),
    });
  }

  #stepIn(group: any): void {
    const join = group.joinAndSync.bind(group);
    const fetch = group.fetch.bind(group);
    // Each broker has a fetcher, and any of them may ask to join.
    group.joinAndSync = () => this.#join ??= this.#joinWith(join);
    group.fetch = async (node: string) => {
      await this.#fetchWith(() => fetch(node));
      return []; // The runner has no handler to give them to.
    };
    group.recoverFromOffsetOutOfRange = (topicPartition: TopicPartition) =>
      this.#recover(topicPartition);
  }

  async #joinWith(join: () => Promise<void>): Promise<void> {
    const group = this.#group;
    this.#generation++;
    try {
      const topics = await this.#withHeartbeats(this.#member.beforeJoin());
      this.#rejoin = false;
      for (const topic of topics) {
        group.topicConfigurations[topic] = { fromBeginning: true };
      }
      group.topicsSubscribed = topics;
      await this.cluster.addMultipleTargetTopics(topics);
      await join();
      const assigned = group.assigned().flatMap(({ topic, partitions }: any) =>
        partitions.map((partition: number) => ({ topic, partition }))
      );
      await this.#withHeartbeats(this.#member.afterJoin(assigned));
    } catch (error) {
      this.#member.onCrash(error);
      throw error;
    }
    this.#join = undefined;
  }

  #withHeartbeats<T>(task: Promise<T>): Promise<T> {
    const beat = (): unknown =>
      this.#group.heartbeat({ interval: 0 }).catch(noop);
    const beating = setInterval(beat, this.#config.heartbeatInterval);
    return task.finally(() => clearInterval(beating));
  }

  async #fetchWith(fetch: () => Promise<any[]>): Promise<void> {
    const until = this.#cameEmpty ? Date.now() + PATIENCE_MS : 0;
    while (Date.now() < until && this.#member.beforeFetch().hurry) {
      await sleep(2);
    }
    await this.#join;
    if (this.#rejoin) throw new RejoinError();
    const wait = this.#pause(this.#member.beforeFetch());

    const [generation, sentAt] = [this.#generation, Date.now()];
    const batches = await fetch();
    if (generation !== this.#generation) return; // The assignment has changed.
    const openFor = Math.min(wait, Date.now() - sentAt);
    const answers = batches.map((batch) => answerOf(batch, openFor));
    this.#cameEmpty = answers.every(({ from, to }) => from === to);
    const good = await this.#checkAll(answers);
    if (generation !== this.#generation) return;
    for (const answer of good) {
      // A partition whose leader is moving can be fetched from two brokers.
      if (this.#nextOffset(answer) !== answer.from) continue;
      this.#member.take(answer);
      this.seek(answer, answer.to);
    }
  }

  /** A check can fail as a fetch can, and kafkajs knows how to recover. */
  async #checkAll(answers: Answer[]): Promise<Answer[]> {
    try {
      const good = await Promise.all(answers.map((a) => this.#member.check(a)));
      return answers.filter((_, i) => good[i]);
    } catch (error) {
      await this.#group.recoverFromFetch(error);
      return [];
    }
  }

  /** Returns how long the fetch may wait for records. */
  #pause({ paused, hurry }: Pausing): number {
    const { subscriptionState, topicsSubscribed } = this.#group;
    subscriptionState.resume(
      topicsSubscribed.map((topic: string) => ({ topic })),
    );
    subscriptionState.pause(paused);
    return this.#group.maxWaitTime = hurry ? 1 : this.#config.maxWaitTimeInMs!;
  }

  /** kafkajs would start again in silence, and keep what it had been told. */
  async #recover({ topic, partition }: TopicPartition): Promise<void> {
    if (this.#join) return;
    const followers = this.#group.preferredReadReplicasPerTopicPartition[topic];
    if (followers?.[partition]) { // It may only be behind, so ask the leader.
      delete followers[partition];
      return;
    }
    const topicPartition = { topic, partition };
    await this.#member.onOutOfRange(
      topicPartition,
      this.#nextOffset(topicPartition),
    );
  }

  #nextOffset({ topic, partition }: TopicPartition): number {
    return +this.#group.offsetManager.nextOffset(topic, partition).toString();
  }
}

function answerOf(batch: any, openFor: number): Answer {
  const { topic, partition, messages: records, messagesWithinOffset } = batch;
  const from = +batch.fetchedOffset;
  const to = (messagesWithinOffset.at(-1)?.offset ?? from - 1) + 1;
  const landmark = landmarkIn(messagesWithinOffset);
  const end = +batch.highWatermark;
  return { topic, partition, records, from, to, end, landmark, openFor };
}

function checkHeartbeat(config: ConsumerConfig): void {
  const { heartbeatInterval, sessionTimeout } = config;
  if (heartbeatInterval! < sessionTimeout!) return;
  throw new LastingError(
    `consumer.heartbeatInterval must be less than the sessionTimeout of ` +
      `${sessionTimeout}: got ${heartbeatInterval}`,
  );
}
