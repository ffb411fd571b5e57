// SPDX-License-Identifier: MIT

// Counts the retries and replays that a group has yet to settle.

import type { Admin } from "kafkajs";
import type { Waiting } from "../transport/contract.ts";
import { commitsOf } from "./group.ts";
import { rangesFromText } from "./progress.ts";
import { delayOf, retryTopics } from "./topics.ts";

export async function countWaiting(
  admin: Admin,
  group: string,
): Promise<Waiting[]> {
  const topics = await retryTopics(admin, group);
  const commits = topics.length > 0 ? await commitsOf(admin, group) : [];
  const waiting: Waiting[] = [];
  for (const topic of topics) {
    let count = 0;
    for (const edges of await admin.fetchTopicOffsets(topic)) {
      const { offset = 0, metadata = null } = commits.find((commit) =>
        commit.topic === topic && commit.partition === edges.partition
      ) ?? {};
      const [start, end] = [+edges.low, +edges.high];
      count += end - start;
      const settled = [[0, +offset], ...rangesFromText(+offset, metadata)];
      for (const [from, to] of settled) {
        count -= Math.max(0, Math.min(to, end) - Math.max(from, start));
      }
    }
    waiting.push({ delay: delayOf(group, topic), count });
  }
  return waiting;
}
