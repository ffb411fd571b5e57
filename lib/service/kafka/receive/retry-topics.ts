// SPDX-License-Identifier: MIT

// A group's retry topics: finding them, counting what waits, and trimming them.

import type { Admin, Cluster } from "kafkajs";
import { delayOf, hasCode } from "../../../kafka.ts";
import { errorText, type Log } from "../../report.ts";
import { type Waiting, waitQueueOf } from "../../transport/contract.ts";
import { type Commit, commitsOf, stillTrue } from "./commits.ts";
import type { Connection } from "../client/connection.ts";
import { nameOf, type Watermarks, watermarksOf } from "../client/log.ts";

export const isRetryTopic = (group: string, topic: string): boolean =>
  topic === waitQueueOf(group, delayOf(topic));

/** All of them, for other delay settings may have left messages behind. */
export async function retryTopics(
  admin: Admin,
  group: string,
): Promise<string[]> {
  return (await admin.listTopics()).filter((name) => isRetryTopic(group, name));
}

async function retryCommits(
  kafka: Connection,
  cluster: Cluster,
  group: string,
): Promise<Commit[]> {
  const all = await kafka.admin((admin) => commitsOf(admin, group));
  return stillTrue(cluster, all.filter((c) => isRetryTopic(group, c.topic)));
}

/** The retries and replays that the group has yet to settle. */
export async function countWaiting(
  kafka: Connection,
  cluster: Cluster,
  group: string,
): Promise<Waiting[]> {
  const topics = await kafka.admin((admin) => retryTopics(admin, group));
  if (topics.length === 0) return [];
  const commits = await retryCommits(kafka, cluster, group);
  const byName = new Map(commits.map((commit) => [nameOf(commit), commit]));
  const waiting: Waiting[] = [];
  for (const topic of topics) {
    let count = 0;
    for (const watermarks of await watermarksOf(cluster, topic)) {
      count += unsettled(watermarks, byName.get(nameOf(watermarks)));
    }
    waiting.push({ delay: delayOf(topic), count });
  }
  return waiting;
}

function unsettled({ start, end }: Watermarks, commit?: Commit): number {
  let count = end - start;
  for (
    const [from, to] of commit ? [[0, commit.offset], ...commit.settled] : []
  ) {
    count -= Math.max(0, Math.min(to, end) - Math.max(from, start));
  }
  return count;
}

/** Finished retries would all run again if the group's offsets expired. */
export class Trimmer {
  readonly #kafka: Connection;
  readonly #group: string;
  readonly #log: Log;
  #due = true;
  #warned = false;

  constructor(kafka: Connection, group: string, log: Log) {
    this.#kafka = kafka;
    this.#group = group;
    this.#log = log;
  }

  onCommit(commits: Commit[]): void {
    this.#due ||= commits.some(({ topic }) => isRetryTopic(this.#group, topic));
  }

  async trim(): Promise<void> {
    if (!this.#due) return;
    this.#due = false;
    try {
      await this.#deleteFinished();
    } catch (error) {
      this.#due = true;
      if (this.#warned || !hasCode(error, /AUTHORIZATION/)) return;
      this.#warned = true;
      this.#log.warn(`finished retries are not deleted: ${errorText(error)}`);
    }
  }

  async #deleteFinished(): Promise<void> {
    const [kafka, group] = [this.#kafka, this.#group];
    const commits = await kafka.reading((cluster) =>
      retryCommits(kafka, cluster, group)
    );
    for (const topic of new Set(commits.map((commit) => commit.topic))) {
      const read = commits.filter((c) => c.topic === topic && c.offset > 0);
      const before = new Map(read.map((c) => [c.partition, c.offset]));
      await kafka.deleteRecords(topic, before);
    }
  }
}
