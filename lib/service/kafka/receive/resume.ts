// SPDX-License-Identifier: MIT

// Where a receiver starts in each partition that it has just been given.

import type { Cluster } from "kafkajs";
import {
  inWords,
  nameOf,
  type TopicPartition,
  watermarksOf,
} from "../client/log.ts";
import { type Commit, stillTrue } from "./commits.ts";
import { logSkipped } from "./first-start.ts";
import type { Reading } from "./reading.ts";

/** What kafkajs's `resetOffsets` commits to mean the end of the log. */
const LATEST = -1;

/** Yields, for each partition, commits that together say what is settled. */
export async function* resume(
  cluster: Cluster,
  { topic: source, fromBeginning, former, log }: Reading,
  assigned: TopicPartition[],
  stored: Map<string, Commit>,
): AsyncGenerator<Commit[]> {
  const claims = new Map<string, Commit[]>();
  for (const name of assigned.map(nameOf)) {
    const [commit, ours] = [stored.get(name), former.get(name)];
    claims.set(name, commit ? [commit] : []);
    // Our own progress is void if somebody has since moved the group back.
    if (commit && ours?.uncommitted && commit.offset >= ours.committed) {
      claims.get(name)!.push(ours.uncommitted);
    }
  }
  await cluster.refreshMetadata(); // A leader that moves causes a rebalance.
  const good = new Set(await stillTrue(cluster, [...claims.values()].flat()));

  for (const topic of new Set(assigned.map(({ topic }) => topic))) {
    for (const watermarks of await watermarksOf(cluster, topic)) {
      const { partition, start, end } = watermarks;
      const [name, where] = [nameOf(watermarks), inWords(watermarks)];
      const kept = claims.get(name)?.filter((claim) => good.has(claim));
      if (!kept) continue; // It is another member's.
      const commit = stored.get(name);
      if (commit ? !good.has(commit) : former.has(name)) {
        log.error(
          `${where}, is no longer the log that the group was reading: ` +
            "it was deleted, lost or cut short. Reading it from its start",
        );
      }
      const lost = Math.min(
        ...kept.map((each) => unsettledBefore(start, each)),
      );
      if (kept.length > 0 && lost > 0) {
        log.error(
          `Kafka deleted ${lost} records of ${where}, before we read them`,
        );
      }
      const skip = commit?.offset === LATEST && topic === source &&
        !fromBeginning;
      if (skip) logSkipped(log, end - start, where);
      const offset = skip ? end : start;
      yield [{ topic, partition, offset, settled: [] }, ...kept];
    }
  }
}

function unsettledBefore(start: number, { offset, settled }: Commit): number {
  if (offset < 0) return 0;
  let count = start - offset;
  for (const [from, to] of settled) {
    count -= Math.max(0, Math.min(to, start) - from);
  }
  return count;
}
