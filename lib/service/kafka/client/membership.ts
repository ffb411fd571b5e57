// SPDX-License-Identifier: MIT

// kafkajs's consumer fetches and heartbeats only between handlers, and has no
// hook before a rebalance. To run past a slow record and still hand partitions
// over cleanly, we take the part of it that talks to Kafka, and drive that.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import { setImmediate } from "node:timers";
import kafkajs, { type Cluster, type ConsumerConfig } from "kafkajs";
import ConsumerGroup from "kafkajs/src/consumer/consumerGroup.js";
import Emitter from "kafkajs/src/instrumentation/emitter.js";
import { hasCode } from "../../../kafka.ts";
import { noop, type Session, sleep } from "../../transport/session.ts";
import type { Client } from "./client.ts";
import { Coordinator, isMoving, type OnNewClient } from "./coordinator.ts";
import { explain, LastingError } from "./errors.ts";
import type { FetchedRecord } from "./fetched-record.ts";
import type { TopicPartition } from "./log.ts";

export interface FetchPlan {
  wanted: (TopicPartition & { next: number })[];
  /** For how long, at most, the fetch should wait for records. */
  wait: number;
}

/** What one fetch says about one partition. */
export interface Answer extends TopicPartition {
  /** Only those that a handler may see. */
  records: FetchedRecord[];
  /** It covers the offsets from `from` up to `to`, gaps included. */
  from: number;
  to: number;
  highWatermark: number;
}

export interface Member {
  onNewClient: OnNewClient;
  /** Lets go of every partition. */
  beforeJoin(): Promise<void>;
  afterJoin(assigned: TopicPartition[]): Promise<void>;
  beforeFetch(): Promise<FetchPlan>;
  /** `waited` is how long Kafka may have had the fetch open. */
  afterFetch(answers: Answer[], waited: number): void;
}

/** From one join to the next. */
class Generation {
  readonly ending = new AbortController();
  state: "joining" | "joined" = "joining";
  /** When we sent the last heartbeat that Kafka took. */
  heartbeatAt = 0;
  /** When we last sent one on a new connection. */
  spareAt = 0;
  /** In ms, for the last two. A handler that blocks inflates only one. */
  roundTrips = [0, 0];
}

/** So often that the broker is never silent for long enough to be probed. */
const REBALANCE_CHECK_MS = 3000;

const CURED_BY_A_JOIN =
  /REBALANCE_IN_PROGRESS|ILLEGAL_GENERATION|UNKNOWN_MEMBER|NOT_COORDINATOR/;

export class Membership {
  readonly cluster: Cluster;
  readonly coordinator: Coordinator;
  readonly #session: Session;
  readonly #config: ConsumerConfig;
  readonly #member: Member;
  readonly #group: any;
  readonly #topics = new Set<string>();
  #generation = new Generation();
  #heartbeats?: ReturnType<typeof setInterval>;

  constructor(
    client: Client,
    session: Session,
    config: ConsumerConfig,
    member: Member,
  ) {
    checkHeartbeat(config);
    this.#session = session;
    this.#config = config;
    this.#member = member;
    this.#group = createGroup(client, config);
    this.cluster = this.#group.cluster;
    this.coordinator = new Coordinator(this.#group, member.onNewClient);
    // A fetch calls this when a leader has moved or a partition is new.
    this.#group.joinAndSync = this.rejoin;
    session.signal.addEventListener("abort", this.rejoin);
  }

  /** Its name in the group, from when it joins until it has left. */
  get id(): string | undefined {
    return this.#group.memberId ?? undefined;
  }

  get isJoining(): boolean {
    return this.#generation.state === "joining";
  }

  /**
   * Resolves once it has joined. It then fetches until the session ends. Kafka
   * may still count the member `formerId`, and would wait for it to time out.
   */
  async start(formerId?: string): Promise<void> {
    this.#group.memberId = formerId;
    this.#heartbeats = setInterval(() => {
      if (!this.isJoining) this.#heartbeat();
      setImmediate(() => { // After any waiting answer.
        this.#sendSpareIfLate();
        this.#endIfLapsed();
      });
    }, this.#config.heartbeatInterval);
    await this.cluster.connect();
    await this.#join();
    this.#run().catch((error) => this.#session.lose(explain(error)));
  }

  async leave(): Promise<void> {
    clearInterval(this.#heartbeats);
    await this.coordinator.leave().catch(noop);
    await this.cluster.disconnect();
  }

  subscribe(topic: string): void {
    if (this.#topics.has(topic)) return;
    this.#topics.add(topic);
    this.rejoin();
  }

  /** Stops fetching, and joins again if the session goes on. */
  readonly rejoin = (): void => this.#generation.ending.abort();

  readonly onError = (error: unknown): void => {
    if (hasCode(error, CURED_BY_A_JOIN)) this.rejoin();
    else this.#session.lose(explain(error));
  };

  /** Whether it is too long since a heartbeat got through to start a handler. */
  get isOverdue(): boolean {
    const { heartbeatInterval, sessionTimeout } = this.#config;
    const [before, last] = this.#generation.roundTrips;
    const usual = 2 * heartbeatInterval! + Math.min(before, last);
    return this.#silence >= Math.min(usual, sessionTimeout!);
  }

  /** Waits for a heartbeat, and resolves with whether we are still a member. */
  async catchUp(): Promise<boolean> {
    const { signal } = this.#generation.ending;
    while (this.isOverdue && !signal.aborted) await sleep(10);
    return !signal.aborted;
  }

  async #run(): Promise<void> {
    while (!this.#session.signal.aborted) {
      const { signal } = this.#generation.ending;
      // Each broker has a fetcher, and the cluster may gain a broker.
      const fetchers = new Set<number>();
      while (!signal.aborted) {
        for (const node of this.cluster.getNodeIds()) {
          if (fetchers.has(node)) continue;
          fetchers.add(node);
          this.#fetchFrom(node, signal).catch((error) => {
            if (!signal.aborted) this.onError(error);
          });
        }
        await sleep(1000, signal);
      }
      if (!this.#session.signal.aborted) await this.#join();
    }
  }

  async #join(): Promise<void> {
    const group = this.#group;
    await this.#member.beforeJoin();
    if (this.#session.signal.aborted) return;
    this.#generation = new Generation();
    group.topicsSubscribed = [...this.#topics];
    await this.cluster.addMultipleTargetTopics(group.topicsSubscribed);
    await this.#whileRebalancing(
      ConsumerGroup.prototype.joinAndSync.call(group),
    );
    // At an offset that is out of range, it would start again in silence.
    group.offsetManager.setDefaultOffset = this.rejoin;
    this.#generation.state = "joined";
    this.#generation.heartbeatAt = Date.now(); // The join has begun a session.
    await this.#member.afterJoin(
      group.assigned().flatMap(({ topic, partitions }: any) =>
        partitions.map((partition: number) => ({ topic, partition }))
      ),
    );
  }

  /** A rebalance may take minutes. We wait only while Kafka says that one is on. */
  async #whileRebalancing(joining: Promise<unknown>): Promise<void> {
    const answered = new AbortController();
    const third = this.#config.sessionTimeout! / 3;
    const every = Math.min(third, REBALANCE_CHECK_MS);
    const watch = async (): Promise<void> => {
      // One "no" may have crossed our request, or the answer to it.
      for (let noes = 0; noes < 2 * Math.floor(third / every);) {
        await sleep(every, answered.signal);
        if (answered.signal.aborted || this.#session.signal.aborted) return;
        noes = await this.coordinator.isRebalancing(third) ? 0 : noes + 1;
      }
      throw new Error("the rebalance is over, and our join has no answer");
    };
    await Promise.race([joining, watch().then(() => joining)])
      .finally(() => answered.abort());
  }

  async #heartbeat(): Promise<void> {
    const [generation, sentAt] = [this.#generation, Date.now()];
    try {
      await this.coordinator.heartbeat();
    } catch (error) {
      if (isMoving(error)) return; // The next may work, before the session ends.
      if (generation === this.#generation) this.onError(error);
      // Kafka renews the session even as it answers that a rebalance has begun.
      if (!hasCode(error, /REBALANCE_IN_PROGRESS/)) return;
    }
    generation.heartbeatAt = Math.max(sentAt, generation.heartbeatAt);
    generation.roundTrips = [generation.roundTrips[1], Date.now() - sentAt];
  }

  get #silence(): number {
    return this.isJoining ? 0 : Date.now() - this.#generation.heartbeatAt;
  }

  /**
   * The heartbeats' connection may have died in silence. A spare heartbeat keeps
   * our partitions from another receiver while our handlers finish.
   */
  #sendSpareIfLate(): void {
    const half = this.#config.sessionTimeout! / 2;
    const sinceSpare = Date.now() - this.#generation.spareAt;
    if (this.#silence < half || sinceSpare < half) return;
    this.#generation.spareAt = Date.now();
    this.coordinator.heartbeatOnNewClient().catch(noop);
  }

  #endIfLapsed(): void {
    const timeout = this.#config.sessionTimeout!;
    if (this.#silence < timeout) return;
    const text = `no heartbeat got through in ${timeout / 1000} s, so ` +
      "another receiver may have our partitions. Either Kafka stalled, or a " +
      "handler blocked this process";
    this.#session.lose(new Error(text));
  }

  async #fetchFrom(node: number, signal: AbortSignal): Promise<void> {
    const group = this.#group;
    while (true) {
      const { wanted, wait } = await this.#member.beforeFetch();
      if (signal.aborted) return;
      group.subscriptionState.pause(
        [...this.#topics].map((topic) => ({ topic })),
      );
      for (const { topic, partition, next } of wanted) {
        group.subscriptionState.resume([{ topic, partitions: [partition] }]);
        group.resolveOffset({ topic, partition, offset: next - 1 });
      }
      const maxWait = Math.min(wait, this.#config.maxWaitTimeInMs!);
      group.maxWaitTime = maxWait;
      const sentAt = Date.now();
      const batches = await group.fetch(node);
      if (signal.aborted) return;
      const waited = Math.min(maxWait, Date.now() - sentAt);
      this.#member.afterFetch(batches.map(answerOf), waited);
    }
  }
}

function createGroup(client: Client, config: ConsumerConfig): unknown {
  const { groupId, partitionAssigners, readUncommitted } = config;
  const isolationLevel = readUncommitted ? 0 : 1;
  const cluster = client.createCluster({ ...config, isolationLevel });
  const logger = client.kafka.logger();
  return new ConsumerGroup({
    rackId: "",
    ...config,
    cluster,
    logger,
    retry: { ...client.retry, ...config.retry },
    instrumentationEmitter: new Emitter(),
    isolationLevel,
    topics: [],
    topicConfigurations: {},
    assigners: (partitionAssigners ?? [kafkajs.PartitionAssigners.roundRobin])
      .map((create) => create({ groupId, logger, cluster })),
  });
}

function answerOf(batch: any): Answer {
  const { topic, partition, messages: records, messagesWithinOffset } = batch;
  const from = +batch.fetchedOffset;
  const to = (messagesWithinOffset.at(-1)?.offset ?? from - 1) + 1;
  const highWatermark = +batch.highWatermark;
  return { topic, partition, records, from, to, highWatermark };
}

function checkHeartbeat(config: ConsumerConfig): void {
  const { heartbeatInterval, sessionTimeout } = config;
  if (heartbeatInterval! < sessionTimeout!) return;
  throw new LastingError(
    `consumer.heartbeatInterval must be less than the sessionTimeout of ` +
      `${sessionTimeout}: got ${heartbeatInterval}`,
  );
}
