// SPDX-License-Identifier: MIT

// Reads a topic from its start, and later reads on from where it stopped. It
// throws if the topic is made again meanwhile: its offsets then mean nothing.

import type { Cluster } from "kafkajs";
import { fetchFrom } from "../client/fetch.ts";
import type { FetchedRecord } from "../client/fetched-record.ts";
import {
  type TopicPartition,
  type Watermarks,
  watermarksOf,
} from "../client/log.ts";

/** Records of one partition, in order. */
export interface Found extends TopicPartition {
  records: FetchedRecord[];
}

const FETCH_BYTES = 2 ** 19;

export class TopicReader {
  readonly #cluster: Cluster;
  readonly #topic: string;
  /** For each partition, the offset to read next. */
  readonly #next = new Map<number, number>();
  #watermarks: Watermarks[] = [];
  /** The first record that it read. */
  #first?: TopicPartition & { offset: number; timestamp: number };

  constructor(cluster: Cluster, topic: string) {
    this.#cluster = cluster;
    this.#topic = topic;
  }

  /** Yields the records that are there now, and that it has not yet read. */
  async *read(): AsyncGenerator<Found> {
    await this.#updateWatermarks();
    for (const each of this.#watermarks) yield* this.#readPartition(each);
  }

  /** A new topic is shorter, or has another record where our first one was. */
  async checkUnchanged(): Promise<void> {
    await this.#updateWatermarks();
    if (!this.#first) return;
    const { offset, timestamp } = this.#first;
    const fetched = await fetchFrom(this.#cluster, this.#first, offset, 1);
    const now = fetched.find((r) => r.offset === offset && !r.isGap);
    if (now && now.timestamp !== timestamp) throw this.#changed();
  }

  async *#readPartition(watermarks: Watermarks): AsyncGenerator<Found> {
    const { topic, partition, end } = watermarks;
    const position = (): number =>
      Math.max(
        this.#next.get(partition) ?? 0,
        this.#watermarks[partition].start, // A purge or retention may raise it.
      );
    for (let from = position(); from < end; from = position()) {
      const all = await fetchFrom(this.#cluster, watermarks, from, FETCH_BYTES);
      await this.checkUnchanged();
      const last = all.at(-1);
      if (last) this.#next.set(partition, Math.min(last.offset + 1, end));
      if (position() <= from) throw this.#changed();

      const records = all.filter(({ offset, isControlRecord }) =>
        offset >= from && offset < end && !isControlRecord
      );
      if (records.length === 0) continue;
      const { offset, timestamp } = records[0];
      this.#first ??= { topic, partition, offset, timestamp };
      yield { topic, partition, records };
    }
  }

  /** Those of one log only ever rise. */
  async #updateWatermarks(): Promise<void> {
    const now = await watermarksOf(this.#cluster, this.#topic);
    for (const { partition, start, end } of this.#watermarks) {
      const risen = now[partition]?.start >= start && now[partition].end >= end;
      if (!risen) throw this.#changed();
    }
    this.#watermarks = now;
  }

  #changed(): Error {
    const text = `${this.#topic} changed while it was being read: try again`;
    return new Error(text);
  }
}
