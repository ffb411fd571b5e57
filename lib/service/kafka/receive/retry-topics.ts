// SPDX-License-Identifier: MIT

// A group's retry topics: finding them, and trimming them.

import type { Admin, Cluster } from "kafkajs";
import { delayOf, hasCode } from "../../../kafka.ts";
import { errorText, type Log } from "../../report.ts";
import { waitQueueOf } from "../../transport/contract.ts";
import { type Commit, commitsOf, stillTrue } from "./commits.ts";
import type { Connection } from "../client/connection.ts";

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
