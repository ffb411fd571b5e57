// SPDX-License-Identifier: MIT

// Reads a topic straight from its leaders, with no group and no commits.

import type { Cluster, KafkaMessage } from "kafkajs";
import { hasCode } from "./client.ts";
import type { Commit, Place } from "./membership.ts";

export interface Found extends Place {
  record: KafkaMessage;
}

interface Fetched {
  lastStableOffset: string;
  messages: (KafkaMessage & { isControlRecord: boolean })[];
}

/** Where each partition starts, or where it ends short of open transactions. */
export async function edgesOf(
  cluster: Cluster,
  topic: string,
  edge: "start" | "end",
): Promise<Commit[]> {
  await cluster.addTargetTopic(topic);
  await cluster.refreshMetadataIfNecessary();
  const partitions = cluster.findTopicPartitionMetadata(topic)
    .map(({ partitionId }) => ({ partition: partitionId }));
  const asked = { topic, partitions, fromBeginning: edge === "start" };
  const found = await cluster.fetchTopicsOffset([asked]) as unknown as {
    partitions: { partition: number; offset: string }[];
  }[];
  return found[0].partitions.map((partition) => ({ topic, ...partition }))
    .sort((a, b) => a.partition - b.partition);
}

/**
 * Yields the records that are there now. It starts at `next`, and moves it on.
 */
export async function* recordsOf(
  cluster: Cluster,
  topic: string,
  next: Map<number, number> = new Map(),
): AsyncGenerator<Found> {
  for (
    const { partition, offset: end } of await edgesOf(cluster, topic, "end")
  ) {
    const place = { topic, partition };
    if (next.get(partition)! > +end) next.delete(partition); // It is a new topic.
    for (let at; (at = next.get(partition) ?? 0) < +end;) {
      const fetched = await fetchFrom(cluster, place, at);
      if (!fetched) { // Those records have been deleted.
        const starts = await edgesOf(cluster, topic, "start");
        if (+starts[partition].offset <= at) throw moving(place);
        next.set(partition, +starts[partition].offset);
        continue;
      }
      if (+fetched.lastStableOffset <= at) throw moving(place);
      next.set(partition, at + 1); // A batch can be empty.
      for (const record of fetched.messages) {
        if (+record.offset < at) continue;
        next.set(partition, Math.min(+record.offset + 1, +end));
        if (+record.offset >= +end) break;
        if (!record.isControlRecord) yield { ...place, record };
      }
    }
  }
}

async function fetchFrom(
  cluster: Cluster,
  { topic, partition }: Place,
  offset: number,
): Promise<Fetched | undefined> {
  const [nodeId] = Object.keys(
    cluster.findLeaderForPartitions(topic, [partition]),
  );
  const broker = await cluster.findBroker({ nodeId });
  const partitions = [{
    partition,
    fetchOffset: `${offset}`,
    maxBytes: 2 ** 20,
  }];
  const asked = { topics: [{ topic, partitions }], maxWaitTime: 0 };
  try {
    const { responses } = await broker.fetch({ ...asked, isolationLevel: 1 });
    return responses[0].partitions[0];
  } catch (error) {
    if (!hasCode(error, /OFFSET_OUT_OF_RANGE/)) throw error;
  }
}

function moving({ topic, partition }: Place): Error {
  return new Error(`partition ${partition} of ${topic} is changing: try again`);
}
