// SPDX-License-Identifier: MIT

// Reads a topic from its start, and later reads on from where it stopped.

import type { Cluster } from "kafkajs";
import type { FetchedRecord } from "../client/fetched-record.ts";
import {
  fetchFrom,
  inWords,
  isReplaced,
  type Landmark,
  landmarkIn,
  type TopicPartition,
  type Watermarks,
  watermarksAt,
  watermarksOf,
} from "../client/log.ts";

/** Records of one partition, in order. */
export interface Found extends TopicPartition {
  records: FetchedRecord[];
}

export class LogChangedError extends Error {
  constructor(topicPartition: TopicPartition) {
    super(
      `${inWords(topicPartition)}, changed while it was being read: try again`,
    );
  }
}

interface Position {
  next: number;
  landmark?: Landmark;
}

const FETCH_BYTES = 2 ** 19;

export class TopicReader {
  readonly #cluster: Cluster;
  readonly #topic: string;
  readonly #positions = new Map<number, Position>();

  constructor(cluster: Cluster, topic: string) {
    this.#cluster = cluster;
    this.#topic = topic;
  }

  /** Yields the records that are there now, and that it has not yet read. */
  async *read(): AsyncGenerator<Found> {
    for (const watermarks of await watermarksOf(this.#cluster, this.#topic)) {
      yield* this.#readPartition(watermarks);
    }
  }

  /** Throws if what it has read is no longer what the topic has. */
  async checkUnchanged(): Promise<void> {
    for (const partition of this.#positions.keys()) {
      await this.#check({ topic: this.#topic, partition });
    }
  }

  async *#readPartition(watermarks: Watermarks): AsyncGenerator<Found> {
    const { topic, partition, start, end } = watermarks;
    const position = this.#positions.get(partition) ?? { next: start };
    this.#positions.set(partition, position);
    if (position.next > end) throw new LogChangedError(watermarks);

    while (position.next < end) {
      const from = position.next;
      const fetched = await fetchFrom(
        this.#cluster,
        watermarks,
        from,
        FETCH_BYTES,
      );
      await this.#check(watermarks);
      if (fetched) {
        position.next = Math.min((fetched.at(-1)?.offset ?? -1) + 1, end);
      } else { // Those records have just been deleted.
        position.next = (await watermarksAt(this.#cluster, watermarks)).start;
      }
      if (position.next <= from) throw new LogChangedError(watermarks);

      const all = fetched?.filter((r) => r.offset >= from && r.offset < end);
      if (!all) continue;
      position.landmark = landmarkIn(all) ?? position.landmark;
      yield {
        topic,
        partition,
        records: all.filter((r) => !r.isControlRecord),
      };
    }
  }

  async #check(topicPartition: TopicPartition): Promise<void> {
    const { landmark } = this.#positions.get(topicPartition.partition)!;
    if (await isReplaced(this.#cluster, topicPartition, landmark)) {
      throw new LogChangedError(topicPartition);
    }
  }
}
