// SPDX-License-Identifier: MIT

// A group's commits, and what we note in their metadata.

import type { Admin, Cluster } from "kafkajs";
import { fetchFrom } from "../client/fetch.ts";
import { highWatermarkOf, type TopicPartition } from "../client/log.ts";
import type { Range } from "./progress.ts";

export interface Commit extends TopicPartition {
  /** Every record before it is settled… */
  offset: number;
  /** …and so are these later ones. */
  settled: Range[];
  /** The last record that was read. */
  checkpoint?: { offset: number; fingerprint: string };
}

const SETTLED = "settled:";
const ROOM = 3950; // Kafka takes 4,096 letters by default.

/**
 * The lengths of the unsettled and settled runs from the offset, as many as
 * fit, and then the offset and the checkpoint: `settled:1,9;at:500/509/4fe1…`.
 */
export function toMetadata({ offset, settled, checkpoint }: Commit): string {
  let [runs, end] = ["", offset];
  for (const [from, to] of settled) {
    if (runs.length > ROOM) break;
    runs += `,${from - end},${to - from}`;
    end = to;
  }
  const parts = runs ? [SETTLED + runs.slice(1)] : [];
  if (checkpoint) {
    parts.push(`at:${offset}/${checkpoint.offset}/${checkpoint.fingerprint}`);
  }
  return parts.join(";");
}

/**
 * Whether the metadata has room for `span` offsets, whichever of the unsettled
 * ones settle next. At worst every other one does, and each two take `,1,1`.
 */
export function fits(span: number, unsettled: number, runs: number): boolean {
  const digits = runs === 0 ? 0 : 1 + Math.log10(span / runs);
  return 2 * unsettled + runs * (1 + digits) < ROOM;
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
  if (at) commit.checkpoint = { offset: +at[2], fingerprint: at[3] };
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

/**
 * Leaves out those that are about a log that has since been lost or cut short.
 * Kafka keeps such a commit, and the new log may have grown past it.
 */
export async function stillTrue(
  cluster: Cluster,
  commits: Commit[],
): Promise<Commit[]> {
  const good: Commit[] = [];
  const AT_ONCE = 16; // Each check fetches a batch.
  for (let i = 0; i < commits.length; i += AT_ONCE) {
    const some = commits.slice(i, i + AT_ONCE);
    const verdicts = await Promise.all(some.map((c) => isTrue(cluster, c)));
    good.push(...some.filter((_, n) => verdicts[n]));
  }
  return good;
}

async function isTrue(cluster: Cluster, commit: Commit): Promise<boolean> {
  const { offset, settled, checkpoint } = commit;
  const reach = settled.at(-1)?.[1] ?? offset;
  if (reach <= 0) return true;
  const end = await highWatermarkOf(cluster, commit);
  if (end < reach) return false;
  if (!checkpoint) return true;
  if (end <= checkpoint.offset) return false;
  const batch = await fetchFrom(cluster, commit, checkpoint.offset, 1);
  // Retention or compaction may have removed it, which proves nothing.
  const found = batch.find((r) => r.offset === checkpoint.offset && !r.isGap);
  return !found || found.fingerprint() === checkpoint.fingerprint;
}
