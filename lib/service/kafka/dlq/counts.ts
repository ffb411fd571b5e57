// SPDX-License-Identifier: MIT

// What a group has yet to settle, in its source, its retry topics and its DLQ.

import type { Cluster } from "kafkajs";
import { delayOf } from "../../../kafka.ts";
import type { Counts, Waiting } from "../../transport/contract.ts";
import type { Connection } from "../client/connection.ts";
import { fetchFrom, hasTopic } from "../client/fetch.ts";
import type { FetchedRecord } from "../client/fetched-record.ts";
import { nameOf, type Watermarks, watermarksOf } from "../client/log.ts";
import { type Commit, stillTrue } from "../receive/commits.ts";
import { isRetryTopic, retryTopics } from "../receive/retry-topics.ts";
import { describeGroup } from "./group.ts";
import { markOf, SettledLetters } from "./settled.ts";

/** How much of each partition's backlog is read, to count it exactly. */
const READ_BYTES = 2 ** 17;

export async function countsOf(
  kafka: Connection,
  cluster: Cluster,
  { topic, group }: { topic: string; group: string },
  signal: AbortSignal,
): Promise<Counts> {
  const { members, commits } = await describeGroup(kafka, group, signal);
  const ours = commits
    .filter((each) => each.topic === topic || isRetryTopic(group, each.topic));
  const byName = new Map(
    (await stillTrue(cluster, ours)).map((commit) => [nameOf(commit), commit]),
  );

  async function backlogOf(name: string): Promise<number> {
    let count = 0;
    for (const each of await watermarksOf(cluster, name)) {
      count += await unsettledIn(cluster, each, byName.get(nameOf(each)));
    }
    return count;
  }

  const waiting: Waiting[] = [];
  for (const name of await kafka.admin((admin) => retryTopics(admin, group))) {
    waiting.push({ delay: delayOf(name), count: await backlogOf(name) });
  }
  const exists = await hasTopic(cluster, topic);
  if (!exists && topic !== group) { // Then the DLQ doesn't vouch for the name.
    throw new Error(`${kafka.name} has no topic ${topic}`);
  }
  const backlog = exists ? await backlogOf(topic) : 0;
  const receivers = members
    .filter((topics) => topics.length === 0 || topics.includes(topic)).length;
  return { source: { backlog, receivers }, waiting };
}

/** The DLQ's letters, less those that are marked as replayed or purged. */
export async function lengthOf(
  kafka: Connection,
  cluster: Cluster,
  dlq: string,
): Promise<number> {
  const settled = new SettledLetters(kafka, cluster, dlq);
  await settled.load();
  let count = 0;
  for (const each of await watermarksOf(cluster, dlq)) {
    const { partition, start, end } = each;
    const { messages, unread } = await headOf(cluster, each, start);
    count += messages.filter((m) => !settled.has(markOf(partition, m))).length;
    // A mark that is older than every letter is from an earlier topic.
    const oldest = Math.min(...messages.map(({ timestamp }) => timestamp));
    count += end - unread - settled.count({ ...each, start: unread }, oldest);
  }
  return count;
}

async function unsettledIn(
  cluster: Cluster,
  watermarks: Watermarks,
  commit?: Commit,
): Promise<number> {
  const { start, end } = watermarks;
  // With no commit, a receiver reads it all.
  const { offset: committed = start, settled = [] } = commit ?? {};
  const first = Math.max(committed, start);
  if (first >= end) return 0;

  const { messages, unread } = await headOf(cluster, watermarks, first);
  const isUnsettled = ({ offset }: FetchedRecord): boolean =>
    !settled.some(([from, to]) => from <= offset && offset < to);
  let count = messages.filter(isUnsettled).length + end - unread;
  for (const [from, to] of settled) {
    count -= Math.max(0, to - Math.max(from, unread));
  }
  return count;
}

/**
 * Not every offset is a message: transactions have markers and may be aborted,
 * and compaction leaves gaps. So we read the first records, and count offsets
 * only from `unread` on. A partition with nothing left then counts as 0.
 */
async function headOf(
  cluster: Cluster,
  watermarks: Watermarks,
  first: number,
): Promise<{ messages: FetchedRecord[]; unread: number }> {
  const { end } = watermarks;
  // A batch that can't be read is a backlog too, and its offsets count.
  const fetched = await fetchFrom(cluster, watermarks, first, READ_BYTES)
    .catch(() => []);
  const messages = fetched.filter(({ offset, isControlRecord }) =>
    !isControlRecord && offset >= first && offset < end
  );
  const unread = Math.max(first, (fetched.at(-1)?.offset ?? -1) + 1);
  return { messages, unread: Math.min(unread, end) };
}
