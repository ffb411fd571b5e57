// SPDX-License-Identifier: MIT

// A group's commits, and what we note in their metadata.

import type { Admin, Cluster } from "kafkajs";
import {
  isReplaced,
  type Landmark,
  type TopicPartition,
} from "../client/log.ts";
import type { Range } from "./progress.ts";

export interface Commit extends TopicPartition {
  /** Every record before it is settled… */
  offset: number;
  /** …and so are these later ones. */
  settled: Range[];
  landmark?: Landmark;
}

const SETTLED = "settled:";
const ROOM = 3950; // Kafka takes 4,096 letters by default.

/**
 * The lengths of the unsettled and settled runs from the offset, as many as
 * fit, and then the offset and the landmark: `settled:1,9;at:500/509/4fe1…`.
 */
export function toMetadata({ offset, settled, landmark }: Commit): string {
  let [runs, end] = ["", offset];
  for (const [from, to] of settled) {
    if (runs.length > ROOM) break;
    runs += `,${from - end},${to - from}`;
    end = to;
  }
  const parts = runs ? [SETTLED + runs.slice(1)] : [];
  if (landmark?.fingerprint) {
    parts.push(`at:${offset}/${landmark.offset}/${landmark.fingerprint}`);
  }
  return parts.join(";");
}

export function fromMetadata(
  topicPartition: TopicPartition,
  offset: number,
  text: string,
): Commit {
  const commit: Commit = { ...topicPartition, offset, settled: [] };
  const at = text.match(/(?:^|;)at:(\d+)\/(\d+)\/(\w+)$/);
  // A tool that mirrors a cluster changes the offset and keeps the metadata.
  if (offset < 0 || at && +at[1] !== offset) return commit;

  let end = offset;
  const runs = text.startsWith(SETTLED) ? text.matchAll(/(\d+),(\d+)/g) : [];
  for (const [, unsettled, settled] of runs) {
    const from = end + +unsettled;
    end = from + +settled;
    commit.settled.push([from, end]);
  }
  if (at) commit.landmark = { offset: +at[2], fingerprint: at[3] };
  else if (end > 0) commit.landmark = { offset: end - 1 };
  return commit;
}

export async function commitsOf(
  admin: Admin,
  groupId: string,
): Promise<Commit[]> {
  const topics = await admin.fetchOffsets({ groupId });
  return topics.flatMap(({ topic, partitions }) =>
    partitions.map(({ partition, offset, metadata }) =>
      fromMetadata({ topic, partition }, +offset, metadata ?? "")
    )
  );
}

/** Leaves out those that are about a log that has since been replaced. */
export async function stillTrue(
  cluster: Cluster,
  commits: Commit[],
): Promise<Commit[]> {
  const good: Commit[] = [];
  const AT_ONCE = 16; // Each check fetches a batch.
  for (let i = 0; i < commits.length; i += AT_ONCE) {
    await Promise.all(
      commits.slice(i, i + AT_ONCE).map(async (commit) => {
        if (await isReplaced(cluster, commit, commit.landmark)) return;
        good.push(commit);
      }),
    );
  }
  return good;
}
