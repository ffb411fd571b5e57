// SPDX-License-Identifier: MIT

// A member's requests to the broker that coordinates its group. That duty moves
// when a broker restarts or fails, and the group moves with it, members and all.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import { hasCode } from "../../../kafka.ts";
import { isBroken } from "./errors.ts";
import type { TopicPartition } from "./log.ts";

export type Offset = TopicPartition & { offset: number; metadata?: string };

/** The duty is moving: ask again soon. It says nothing of our membership. */
export const isMoving = (error: unknown): boolean =>
  hasCode(error, /COORDINATOR|LOAD_IN_PROGRESS/);

export class Coordinator {
  /** kafkajs's ConsumerGroup, which finds the coordinator at each join. */
  readonly #group: any;
  #finding?: Promise<unknown>;

  constructor(group: unknown) {
    this.#group = group;
  }

  async heartbeat(): Promise<void> {
    await this.#ask("heartbeat");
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

  async #ask(method: string, more?: object): Promise<any> {
    const group = this.#group;
    const { groupId, memberId, generationId: groupGenerationId } = group;
    const request = { groupId, memberId, groupGenerationId, ...more };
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
