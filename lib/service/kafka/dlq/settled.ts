// SPDX-License-Identifier: MIT

// Kafka can't delete one record. So a letter that has been replayed or purged
// is marked in a second topic, and only a run of marked ones at the start of a
// partition is cut off. The letters that stay are never touched.

import type { Cluster } from "kafkajs";
import { asText } from "../../envelope.ts";
import type { Connection } from "../client/connection.ts";
import { hasTopic } from "../client/fetch.ts";
import type { FetchedRecord } from "../client/fetched-record.ts";
import { type Watermarks, watermarksOf } from "../client/log.ts";
import { TopicReader } from "./reader.ts";

/** The timestamp tells it from a letter in a later topic of the same name. */
export type Mark = [partition: number, offset: number, timestamp: number];

export const markOf = (partition: number, letter: FetchedRecord): Mark => [
  partition,
  letter.offset,
  letter.timestamp,
];

export class SettledLetters {
  readonly #kafka: Connection;
  readonly #cluster: Cluster;
  readonly #dlq: string;
  readonly #topic: string;
  /** With the time at which each was written. */
  readonly #marks = new Map<string, number>();

  constructor(kafka: Connection, cluster: Cluster, dlq: string) {
    this.#kafka = kafka;
    this.#cluster = cluster;
    this.#dlq = dlq;
    this.#topic = `${dlq}.settled`;
  }

  async load(): Promise<void> {
    if (!await hasTopic(this.#cluster, this.#topic)) return;
    for await (const { records } of this.#read()) {
      for (const record of records) {
        for (const mark of this.#marksIn(record)) {
          this.#marks.set(mark.join(), record.timestamp);
        }
      }
    }
  }

  has(mark: Mark): boolean {
    return this.#marks.size > 0 && this.#marks.has(mark.join());
  }

  /** Counts the marks on those offsets that were written `since` a time. */
  count({ partition, start, end }: Watermarks, since: number): number {
    let count = 0;
    for (const [mark, writtenAt] of this.#marks) {
      if (writtenAt < since || !mark.startsWith(`${partition},`)) continue;
      const offset = Number(mark.split(",")[1]);
      if (offset >= start && offset < end) count++;
    }
    return count;
  }

  /** Creates the topic of marks, so that no letter is replayed in vain. */
  prepare(): Promise<void> {
    return this.#kafka.declare(this.#dlq, [this.#topic]);
  }

  add(marks: Mark[]): Promise<void> {
    const body = new TextEncoder().encode(JSON.stringify(marks));
    const record = { id: crypto.randomUUID(), body, headers: {} };
    return this.#kafka.produce(this.#topic, record, this.#dlq);
  }

  /** Deletes the letters before these offsets, and then their marks. */
  async cut(before: Map<number, number>): Promise<void> {
    if (before.size === 0) return;
    await this.#kafka.deleteRecords(this.#dlq, before);

    const watermarks = await watermarksOf(this.#cluster, this.#dlq);
    const isNeeded = ([partition, offset]: Mark): boolean =>
      offset >= watermarks[partition]?.start;
    const needed = new Set<number>();
    const spent = new Map<number, number>();
    for await (const { partition, records } of this.#read()) {
      for (const record of records) {
        if (needed.has(partition)) break;
        if (this.#marksIn(record).some(isNeeded)) needed.add(partition);
        else spent.set(partition, record.offset + 1);
      }
    }
    await this.#kafka.deleteRecords(this.#topic, spent);
  }

  #read(): ReturnType<TopicReader["read"]> {
    return new TopicReader(this.#cluster, this.#topic).read();
  }

  #marksIn(record: FetchedRecord): Mark[] {
    try {
      const marks = JSON.parse(asText(record.contents().value));
      if (marks.every(Array.isArray)) return marks;
      throw new TypeError("it is not a list of marks");
    } catch (cause) {
      const where = `at offset ${record.offset}`;
      const text = `${this.#topic} has a record that is not ours, ${where}`;
      throw new Error(text, { cause });
    }
  }
}
