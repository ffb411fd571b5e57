// SPDX-License-Identifier: MIT

// A member's requests to the broker that coordinates its group. That duty moves
// when a broker restarts or fails, and the group moves with it, members and all.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import type { Cluster } from "kafkajs";
import DescribeGroups from "kafkajs/src/protocol/requests/describeGroups/index.js";
import { hasCode } from "../../../kafka.ts";
import { within } from "../../transport/session.ts";
import { isBroken } from "./errors.ts";
import type { TopicPartition } from "./log.ts";

export type Offset = TopicPartition & { offset: number; metadata?: string };

/** Runs a task on a client of its own, and so on new connections. */
export type OnNewClient = <T>(
  task: (cluster: Cluster) => Promise<T>,
) => Promise<T>;

const DESCRIBE_GROUPS = 15;

/** The duty is moving: ask again soon. It says nothing of our membership. */
export const isMoving = (error: unknown): boolean =>
  hasCode(error, /COORDINATOR|LOAD_IN_PROGRESS/);

export class Coordinator {
  /** kafkajs's ConsumerGroup, which finds the coordinator at each join. */
  readonly #group: any;
  readonly #onNewClient: OnNewClient;
  #finding?: Promise<unknown>;

  constructor(group: unknown, onNewClient: OnNewClient) {
    this.#group = group;
    this.#onNewClient = onNewClient;
  }

  async heartbeat(): Promise<void> {
    await this.#ask("heartbeat");
  }

  async heartbeatOnNewClient(): Promise<void> {
    await this.#askOnNewClient("heartbeat", this.#member);
  }

  /**
   * Our join occupies the usual connection, so this asks on the one for fetches.
   * Only if that is silent for `patience` ms does it open another.
   */
  async isRebalancing(patience: number): Promise<boolean> {
    const { coordinator, groupId } = this.#group;
    if (!coordinator) return true; // The join is still looking for it.
    const question = { groupIds: [groupId] };
    const call = coordinator.lookupRequest(DESCRIBE_GROUPS, DescribeGroups);
    const { connectionPool } = coordinator;
    const wasOpen = connectionPool.pool[1].isConnected();
    const asking = connectionPool.getConnection(1)
      .then((forFetches: any) => forFetches.send(call(question)));
    const { groups } = await (wasOpen ? within(patience, asking) : asking)
      .catch(() => this.#askOnNewClient("describeGroups", question));
    return groups[0].state.endsWith("Rebalance"); // Preparing, or Completing.
  }

  async commit(offsets: Offset[]): Promise<void> {
    await this.#ask("offsetCommit", { topics: byTopic(offsets) });
  }

  /** Whether the group has a commit for each of these. */
  async hasCommits(partitions: TopicPartition[]): Promise<boolean> {
    if (partitions.length === 0) return true;
    const asked = { topics: byTopic(partitions) };
    const { responses } = await this.#ask("offsetFetch", asked);
    return responses.flatMap((topic: any) => topic.partitions)
      .every((commit: any) => +commit.offset >= 0);
  }

  async leave(): Promise<void> {
    if (this.#group.memberId) await this.#ask("leaveGroup");
    this.#group.memberId = null;
  }

  get #member(): object {
    const { groupId, memberId, generationId: groupGenerationId } = this.#group;
    return { groupId, memberId, groupGenerationId };
  }

  #askOnNewClient(method: string, request: object): Promise<any> {
    const { groupId } = this.#group;
    return this.#onNewClient(async (cluster) =>
      Object(await cluster.findGroupCoordinator({ groupId }))[method](request)
    );
  }

  async #ask(method: string, more?: object): Promise<any> {
    const group = this.#group;
    const { groupId } = group;
    const request = { ...this.#member, ...more };
    try {
      return await group.coordinator[method](request);
    } catch (error) {
      if (!isBroken(error) && !isMoving(error)) throw error;
    }
    this.#finding ??= group.cluster.findGroupCoordinator({ groupId })
      .finally(() => this.#finding = undefined);
    group.coordinator = await this.#finding;
    return await group.coordinator[method](request);
  }
}

export function byTopic(all: TopicPartition[]): object[] {
  return [...new Set(all.map(({ topic }) => topic))].map((topic) => ({
    topic,
    partitions: all.filter((each) => each.topic === topic),
  }));
}
