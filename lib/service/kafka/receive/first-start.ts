// SPDX-License-Identifier: MIT

// Where a group starts in the partitions for which it has no commit.
//
// Plain kafkajs commits nothing for a partition until it has seen a record
// there. So in a group that we inherit, such a partition may hold history that
// its consumers never meant to read. In a group of ours, which has a commit on
// a retry topic, it holds only records that are yet to be handled.

import type { Admin } from "kafkajs";
import { hasCode } from "../../../kafka.ts";
import type { Log } from "../../report.ts";
import { waitQueueOf } from "../../transport/contract.ts";
import type { Connection } from "../client/connection.ts";
import { byTopic, type Offset } from "../client/coordinator.ts";
import { LastingError } from "../client/errors.ts";
import { type Watermarks, watermarksOf } from "../client/log.ts";
import { type Commit, commitsOf } from "./commits.ts";
import { topicsOf } from "./group.ts";
import { isRetryTopic } from "./retry-topics.ts";

export interface FirstStart {
  topic: string;
  group: string;
  /** As it was given. */
  fromBeginning: boolean | undefined;
  log: Log;
}

interface Found {
  origin: "new" | "ours" | "inherited";
  commits: Commit[];
  topics: string[];
}

/** Resolves with whether the group still needs `markAsOurs`. */
export async function chooseFirstOffsets(
  kafka: Connection,
  start: FirstStart,
): Promise<boolean> {
  const { topic, group, fromBeginning } = start;
  if (fromBeginning) return false;
  const found = await kafka.admin((admin) => lookAt(admin, group));
  const { origin, topics } = found;
  const commits = found.commits.filter((commit) => commit.topic === topic);
  const isLeftOut = fromBeginning === undefined;
  // In a group of ours, a partition with no commit has been added since.
  const readsAll = isLeftOut
    ? origin !== "inherited"
    : origin === "ours" && commits.length > 0;
  if (readsAll || !topics.includes(topic)) return origin !== "ours";

  const watermarks = await kafka.reading((it) => watermarksOf(it, topic));
  const unread = watermarks.filter(({ partition }) =>
    !commits.some((each) => each.partition === partition && each.offset >= 0)
  );
  if (isLeftOut) refuseToGuess(start, unread);
  else if (unread.length > 0) await skipToEnd(kafka, start, unread);
  return origin !== "ours";
}

/**
 * Call it before the first join. A group that has been joined and has no commit
 * would look inherited, to a restart and to the receivers that start beside us.
 */
export async function markAsOurs(
  kafka: Connection,
  group: string,
): Promise<void> {
  const replays = waitQueueOf(group, 0);
  const all = await kafka.reading((it) => watermarksOf(it, replays));
  const starts = all.map((each) => ({ ...each, offset: each.start }));
  await commitUnlessJoined(kafka, group, starts);
}

/** It asks in this order, since another receiver marks first and then joins. */
async function lookAt(admin: Admin, group: string): Promise<Found> {
  const { groups: [described] } = await admin.describeGroups([group]);
  const commits = await commitsOf(admin, group);
  const topics = await admin.listTopics();
  const replays = waitQueueOf(group, 0);
  // A sample leaves no mark, but reads that topic.
  const hasSample = described.members.some((m) =>
    topicsOf(m).includes(replays)
  );
  if (hasSample || commits.some(({ topic }) => isRetryTopic(group, topic))) {
    return { origin: "ours", commits, topics };
  }
  if (topics.includes(replays) && described.state.endsWith("Rebalance")) {
    throw new Error(
      `can't tell who is in the group ${group} until it has rebalanced`,
    );
  }
  const isNew = described.protocolType === "" && commits.length === 0;
  return { origin: isNew ? "new" : "inherited", commits, topics };
}

function refuseToGuess(
  { topic, group }: FirstStart,
  unread: Watermarks[],
): void {
  const inDoubt = unread.filter(({ start, end }) => start < end);
  if (inDoubt.length === 0) return;
  const numbers = inDoubt.map(({ partition }) => partition).join(", ");
  throw new LastingError(
    `the group ${group} has no offset for these partitions of ${topic}, ` +
      `which have records: ${numbers}. Pass fromBeginning: true to handle ` +
      "those records, or fromBeginning: false to skip them",
  );
}

/** A commit, so that no restart can skip any further. */
async function skipToEnd(
  kafka: Connection,
  { topic, group, log }: FirstStart,
  unread: Watermarks[],
): Promise<void> {
  const ends = unread.map((each) => ({ ...each, offset: each.end }));
  if (!await commitUnlessJoined(kafka, group, ends)) {
    throw new Error(
      `can't skip old records while the group ${group} has members: ` +
        "stop its old consumers",
    );
  }
  const count = unread.reduce((sum, { start, end }) => sum + end - start, 0);
  logSkipped(log, count, topic);
}

export function logSkipped(log: Log, count: number, where: string): void {
  if (count === 0) return;
  log.warn(`skipped ${count} records of ${where}, as fromBeginning is false`);
}

/** Resolves with false, and commits nothing, if the group has members. */
async function commitUnlessJoined(
  kafka: Connection,
  groupId: string,
  offsets: Offset[],
): Promise<boolean> {
  const asOutsider = { groupId, groupGenerationId: -1, memberId: "" };
  const topics = byTopic(offsets);
  try {
    await kafka.reading(async (cluster) => {
      const coordinator = await cluster.findGroupCoordinator(asOutsider);
      await Object(coordinator).offsetCommit({ ...asOutsider, topics });
    });
    return true;
  } catch (error) {
    if (hasCode(error, /UNKNOWN_MEMBER|REBALANCE_IN_PROGRESS/)) return false;
    throw error;
  }
}
