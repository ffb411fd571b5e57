// SPDX-License-Identifier: MIT

// Stores a batch, where kafkajs may report success for records that it dropped.

import kafkajs from "kafkajs";
import type {
  CompressionTypes,
  ICustomPartitioner,
  Message,
  Producer,
} from "kafkajs";
import Record from "kafkajs/src/protocol/recordBatch/record/v0/index.js";
import { hasCode } from "../../../kafka.ts";
import { MAX_BATCH_BYTES } from "./codecs.ts";

export class PartitionerError extends Error {}

/** Resolves once every in-sync replica has the records. */
export async function store(
  producer: Producer,
  topic: string,
  messages: Message[],
): Promise<void> {
  let compression: CompressionTypes | undefined;
  // When kafkajs retries, it leaves out each broker that has answered, even if
  // a partition has moved there. So we send again what the answer doesn't name.
  while (messages.length > 0) {
    try {
      const sent = { topic, messages, compression, acks: -1 };
      const answer = await producer.send(sent);
      const done = new Set(answer.map((each) => each?.partition));
      const left = messages.filter(({ partition }) => !done.has(partition!));
      if (left.length === messages.length) {
        throw new Error("Kafka confirmed none of its partitions");
      }
      messages = left;
    } catch (error) {
      // The original may have fitted only because its sender compressed it.
      if (compression || !hasCode(error, /MESSAGE_TOO_LARGE/)) throw error;
      // We never write a batch that we would refuse to read.
      if (sizeOf(messages) > MAX_BATCH_BYTES) throw error;
      compression = kafkajs.CompressionTypes.GZIP;
    }
  }
}

/** At least what they take in a batch. */
function sizeOf(messages: Message[]): number {
  const offsetDelta = messages.length;
  const sizes = messages.map((each) => Record({ ...each, offsetDelta }).size());
  return sizes.reduce((total, size) => total + size);
}

/**
 * Writes its choice on each record, so that a retry keeps it. It refuses a
 * missing partition, whose records kafkajs would skip.
 */
export function checkedPartitioner(
  create: ICustomPartitioner = kafkajs.Partitioners.DefaultPartitioner,
): ICustomPartitioner {
  return () => {
    const choose = create();
    return (asked) => {
      const { message, partitionMetadata: all } = asked;
      const chosen = message.partition ??= Number(choose(asked));
      if (all.some(({ partitionId }) => partitionId === chosen)) return chosen;
      const text = "the partitioner chose a partition that the topic lacks";
      throw new PartitionerError(text);
    };
  };
}
