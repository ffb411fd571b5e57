// SPDX-License-Identifier: MIT

// Reads a topic with no group and no commits.

import type { Cluster } from "kafkajs";
import { hasCode } from "../../../kafka.ts";
import type { FetchedRecord } from "./fetched-record.ts";
import type { TopicPartition } from "./log.ts";

/** It asks by name, since a list of topics leaves out what an ACL hides. */
export async function hasTopic(
  cluster: Cluster,
  topic: string,
): Promise<boolean> {
  try {
    await cluster.addTargetTopic(topic);
    return true;
  } catch (error) {
    if (hasCode(error, /UNKNOWN_TOPIC/)) return false;
    throw error;
  }
}

/**
 * Whole batches, from the one that holds the offset: at least one, if there is
 * any. There is none if the offset is outside the log.
 */
export async function fetchFrom(
  cluster: Cluster,
  { topic, partition }: TopicPartition,
  offset: number,
  maxBytes: number,
): Promise<FetchedRecord[]> {
  const [nodeId] = Object.keys(
    cluster.findLeaderForPartitions(topic, [partition]),
  );
  const leader = await cluster.findBroker({ nodeId });
  const partitions = [{ partition, fetchOffset: `${offset}`, maxBytes }];
  const topics = [{ topic, partitions }];
  const asked = { topics, maxWaitTime: 0, isolationLevel: 1 };
  try {
    // Over a byte-rate quota, Kafka answers with no topics and a time to wait.
    // kafkajs holds back our next request for that long.
    while (true) {
      const { responses } = await leader.fetch(asked);
      if (responses.length > 0) return responses[0].partitions[0].messages;
    }
  } catch (error) {
    if (hasCode(error, /OFFSET_OUT_OF_RANGE/)) return [];
    throw error;
  }
}
