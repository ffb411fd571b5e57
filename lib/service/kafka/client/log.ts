// SPDX-License-Identifier: MIT

// Asks a partition's leader about its log, with no group and no commits.

import type { Cluster } from "kafkajs";

export interface TopicPartition {
  topic: string;
  partition: number;
}

export interface Watermarks extends TopicPartition {
  start: number;
  /** Short of any open transaction. */
  end: number;
}

export const nameOf = ({ topic, partition }: TopicPartition): string =>
  `${topic}/${partition}`;

export const inWords = ({ topic, partition }: TopicPartition): string =>
  `${topic}, partition ${partition}`;

/** Where each partition starts and ends. */
export async function watermarksOf(
  cluster: Cluster,
  topic: string,
): Promise<Watermarks[]> {
  await learnLeaders(cluster, topic);
  const partitions = cluster.findTopicPartitionMetadata(topic)
    .map(({ partitionId }) => ({ partition: partitionId }))
    .sort((a, b) => a.partition - b.partition);
  async function offsets(fromBeginning: boolean): Promise<Map<number, number>> {
    const asked = [{ topic, partitions, fromBeginning }];
    const [found] = await cluster.fetchTopicsOffset(asked) as unknown as {
      partitions: { partition: number; offset: string }[];
    }[];
    return new Map(found.partitions.map((p) => [p.partition, +p.offset]));
  }
  const [starts, ends] = await Promise.all([offsets(true), offsets(false)]);
  return partitions.map(({ partition }) => ({
    topic,
    partition,
    start: starts.get(partition)!,
    end: ends.get(partition)!,
  }));
}

/** Past any open transaction. A new leader refuses until it has caught up. */
export async function highWatermarkOf(
  cluster: Cluster,
  { topic, partition }: TopicPartition,
): Promise<number> {
  await learnLeaders(cluster, topic);
  const leaders = cluster.findLeaderForPartitions(topic, [partition]);
  const leader = await cluster.findBroker({ nodeId: Object.keys(leaders)[0] });
  const LATEST = -1;
  const topics = [{ topic, partitions: [{ partition, timestamp: LATEST }] }];
  const found = await Object(leader).listOffsets({ topics, isolationLevel: 0 });
  return +found.responses[0].partitions[0].offset;
}

async function learnLeaders(cluster: Cluster, topic: string): Promise<void> {
  if (!Object(cluster).targetTopics.has(topic)) {
    await cluster.addTargetTopic(topic);
  }
  await cluster.refreshMetadataIfNecessary();
}
