// SPDX-License-Identifier: MIT

// Where a group starts in the partitions for which it has no commit.
//
// Plain kafkajs commits nothing for a partition until it has seen a record
// there. So in a group that we inherit, such a partition may hold history that
// its consumers never meant to read. In a group of ours, or of a sample's, it
// holds only records that are yet to be handled.

import { hasCode } from "../../../kafka.ts";
import { waitQueueOf } from "../../transport/contract.ts";
import type { Connection } from "../client/connection.ts";
import { byTopic } from "../client/coordinator.ts";
import { LastingError } from "../client/errors.ts";
import { type Watermarks, watermarksOf } from "../client/log.ts";
import { commitsOf } from "./commits.ts";

export interface FirstStart {
  topic: string;
  group: string;
  /** As it was given. */
  fromBeginning: boolean | undefined;
}

/** Call it before creating the group's topics, which mark the group as ours. */
export async function settleFirstStart(
  kafka: Connection,
  start: FirstStart,
): Promise<void> {
  const { topic, group, fromBeginning } = start;
  if (fromBeginning) return;
  const topics = await kafka.admin((admin) => admin.listTopics());
  const isOurs = topics.includes(waitQueueOf(group, 0));
  const isLeftOut = fromBeginning === undefined;
  if (!topics.includes(topic)) return; // It has no history yet.
  if (isOurs && isLeftOut) return;

  const all = await kafka.admin((admin) => commitsOf(admin, group));
  const commits = all.filter((commit) => commit.topic === topic);
  if (isOurs && commits.length > 0) return; // A partition with none is new.
  if (isLeftOut && all.length === 0) return; // A new group reads everything.

  const watermarks = await kafka.reading((it) => watermarksOf(it, topic));
  const unread = watermarks.filter(({ partition }) =>
    !commits.some((each) => each.partition === partition && each.offset >= 0)
  );
  if (isLeftOut) refuseToGuess(start, unread);
  else if (unread.length > 0) await skipToEnd(kafka, start, unread);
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
  { group }: FirstStart,
  unread: Watermarks[],
): Promise<void> {
  const topics = byTopic(unread.map((each) => ({ ...each, offset: each.end })));
  const asOutsider = { groupId: group, groupGenerationId: -1, memberId: "" };
  try {
    await kafka.reading(async (cluster) => {
      const coordinator = await cluster.findGroupCoordinator(asOutsider);
      await Object(coordinator).offsetCommit({ ...asOutsider, topics });
    });
  } catch (cause) {
    if (!hasCode(cause, /UNKNOWN_MEMBER|REBALANCE_IN_PROGRESS/)) throw cause;
    throw new Error(
      `can't skip old records while the group ${group} has members: ` +
        "stop its old consumers",
      { cause },
    );
  }
}
