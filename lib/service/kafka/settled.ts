// SPDX-License-Identifier: MIT

// Kafka can't delete one record. So a letter that has been replayed or purged
// is marked in a second topic, and only a run of marked ones at the start of a
// partition is cut off. The letters that stay are never touched.

import type { Cluster } from "kafkajs";
import { asText } from "../envelope.ts";
import type { Connection } from "./connection.ts";
import { edgesOf, type Found, recordsOf } from "./reader.ts";

/** The timestamp tells it from a letter in a later topic of the same name. */
type Mark = [partition: number, offset: number, timestamp: number];

const markOf = (
  { partition, record }: Found,
): Mark => [partition, +record.offset, +record.timestamp];

export class SettledLetters {
  readonly #kafka: Connection;
  readonly #cluster: Cluster;
  readonly #dlq: string;
  readonly #topic: string;
  readonly #marks = new Set<string>();

  constructor(kafka: Connection, cluster: Cluster, dlq: string) {
    this.#kafka = kafka;
    this.#cluster = cluster;
    this.#dlq = dlq;
    this.#topic = `${dlq}.settled`;
  }

  /** Reads the marks. `topics` is all that the cluster has. */
  async load(topics: string[]): Promise<void> {
    if (!topics.includes(this.#topic)) return;
    for await (
      const found of recordsOf(this.#cluster, this.#topic)
    ) {
      for (const mark of marksIn(found)) this.#marks.add(`${mark}`);
    }
  }

  has(letter: Found): boolean {
    return this.#marks.has(`${markOf(letter)}`);
  }

  /** Creates the topic of marks, so that no letter is replayed in vain. */
  prepare(): Promise<void> {
    return this.#kafka.declare(this.#dlq, [this.#topic]);
  }

  add(letters: Found[]): Promise<void> {
    const body = new TextEncoder().encode(JSON.stringify(letters.map(markOf)));
    const marks = { id: crypto.randomUUID(), body, headers: {} };
    return this.#kafka.produce(this.#topic, marks, this.#dlq);
  }

  /** Deletes the letters before these offsets, and then their marks. */
  async cut(before: Map<number, number>): Promise<void> {
    if (before.size === 0) return;
    await this.#delete(this.#dlq, before);

    const starts = await edgesOf(this.#cluster, this.#dlq, "start");
    const needed = new Set<number>();
    const spent = new Map<number, number>();
    for await (const found of recordsOf(this.#cluster, this.#topic)) {
      const live = marksIn(found)
        .some(([partition, offset]) => offset >= +starts[partition]?.offset);
      if (live) needed.add(found.partition);
      if (needed.has(found.partition)) continue;
      spent.set(found.partition, +found.record.offset + 1);
    }
    if (spent.size > 0) await this.#delete(this.#topic, spent);
  }

  #delete(topic: string, before: Map<number, number>): Promise<void> {
    const partitions = [...before]
      .map(([partition, offset]) => ({ partition, offset: `${offset}` }));
    return this.#kafka.admin(async (admin) => {
      await admin.fetchTopicOffsets(topic); // The next call relies on it.
      await admin.deleteTopicRecords({ topic, partitions });
    });
  }
}

function marksIn({ topic, record }: Found): Mark[] {
  try {
    return JSON.parse(asText(record.value)).map(([...mark]: Mark) => mark);
  } catch (cause) {
    const text = `${topic} has a record that is not ours, at ${record.offset}`;
    throw new Error(text, { cause });
  }
}
