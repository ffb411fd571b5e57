// SPDX-License-Identifier: MIT

// Asks a partition's leader about its log, with no group and no commits.
//
// An offset means something only in the log that it came from. A topic can be
// deleted and made again, and a disk can be lost. So each position that we keep
// has a landmark: the last record that was read. While that record is still at
// its offset, the position is good.

import type { Broker, Cluster } from "kafkajs";
import { hasCode } from "../../../kafka.ts";
import type { FetchedRecord } from "./fetched-record.ts";

export interface TopicPartition {
  topic: string;
  partition: number;
}

export interface Watermarks extends TopicPartition {
  start: number;
  /** Short of any open transaction. */
  end: number;
}

export interface Landmark {
  offset: number;
  /** With none, we know only that the log reached this far. */
  fingerprint?: string;
}

export const nameOf = ({ topic, partition }: TopicPartition): string =>
  `${topic}/${partition}`;

export const inWords = ({ topic, partition }: TopicPartition): string =>
  `${topic}, partition ${partition}`;

export function landmarkIn(records: FetchedRecord[]): Landmark | undefined {
  const last = records.findLast((record) => !record.isGap);
  return last && { offset: last.offset, fingerprint: last.fingerprint() };
}

/** Whether the log is no longer the one in which we saw the landmark. */
export async function isReplaced(
  cluster: Cluster,
  topicPartition: TopicPartition,
  landmark: Landmark | undefined,
): Promise<boolean> {
  if (!landmark) return false;
  const { offset, fingerprint } = landmark;
  const records = fingerprint
    ? await fetchFrom(cluster, topicPartition, offset, 1)
    : [];
  if (!records?.length) return offset >= await trueEnd(cluster, topicPartition);
  // Compaction may have removed it, which proves nothing.
  const found = records.find((each) => each.offset === offset && !each.isGap);
  return !!found && found.fingerprint() !== fingerprint;
}

/** Where each partition starts and ends, or just those that are named. */
export async function watermarksOf(
  cluster: Cluster,
  topic: string,
  only?: number[],
): Promise<Watermarks[]> {
  await learnLeaders(cluster, topic);
  const numbers = only ??
    cluster.findTopicPartitionMetadata(topic).map((each) => each.partitionId);
  const partitions = numbers.map((partition) => ({ partition }));
  async function offsetsAt(
    fromBeginning: boolean,
  ): Promise<Map<number, number>> {
    const asked = [{ topic, partitions, fromBeginning }];
    const [found] = await cluster.fetchTopicsOffset(asked) as unknown as {
      partitions: { partition: number; offset: string }[];
    }[];
    return new Map(found.partitions.map((p) => [p.partition, +p.offset]));
  }
  const [starts, ends] = await Promise.all([offsetsAt(true), offsetsAt(false)]);
  return numbers.toSorted((a, b) => a - b).map((partition) => ({
    topic,
    partition,
    start: starts.get(partition)!,
    end: ends.get(partition)!,
  }));
}

export async function watermarksAt(
  cluster: Cluster,
  topicPartition: TopicPartition,
): Promise<Watermarks> {
  return (await watermarksOf(cluster, topicPartition.topic, [
    topicPartition.partition,
  ]))[0];
}

/**
 * Whole batches, from the one that holds the offset: at least one, if there is
 * any. Resolves with nothing if the offset is outside the log.
 */
export async function fetchFrom(
  cluster: Cluster,
  { topic, partition }: TopicPartition,
  offset: number,
  maxBytes: number,
): Promise<FetchedRecord[] | undefined> {
  const broker = await leaderOf(cluster, { topic, partition });
  const partitions = [{ partition, fetchOffset: `${offset}`, maxBytes }];
  const asked = { topics: [{ topic, partitions }], maxWaitTime: 0 };
  try {
    const { responses } = await broker.fetch({ ...asked, isolationLevel: 1 });
    return responses[0].partitions[0].messages;
  } catch (error) {
    if (!hasCode(error, /OFFSET_OUT_OF_RANGE/)) throw error;
  }
}

/** Past any open transaction. A new leader refuses until it has caught up. */
async function trueEnd(
  cluster: Cluster,
  topicPartition: TopicPartition,
): Promise<number> {
  const LATEST = -1;
  const partitions = [{
    partition: topicPartition.partition,
    timestamp: LATEST,
  }];
  const topics = [{ topic: topicPartition.topic, partitions }];
  const leader = Object(await leaderOf(cluster, topicPartition));
  const { responses } = await leader.listOffsets({ topics, isolationLevel: 0 });
  return +responses[0].partitions[0].offset;
}

async function leaderOf(
  cluster: Cluster,
  { topic, partition }: TopicPartition,
): Promise<Broker> {
  await learnLeaders(cluster, topic);
  const leaders = cluster.findLeaderForPartitions(topic, [partition]);
  return cluster.findBroker({ nodeId: Object.keys(leaders)[0] });
}

async function learnLeaders(cluster: Cluster, topic: string): Promise<void> {
  if (!Object(cluster).targetTopics.has(topic)) {
    await cluster.addTargetTopic(topic);
  }
  await cluster.refreshMetadataIfNecessary();
}
