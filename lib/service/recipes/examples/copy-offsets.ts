// SPDX-License-Identifier: MIT

// Moving in from plain kafkajs. Each topic's group must start where the old
// consumers stopped, even in a partition for which they never committed.

import type { Admin } from "kafkajs";

export interface Move {
  topic: string;
  /** The old group, and the new one. They may be the same. */
  from: string;
  to: string;
  /** A time at which the old consumers were running. */
  ranAt: Date;
}

/** Call it for each topic, once every consumer in `from` has stopped. */
export async function copyOffsets(admin: Admin, move: Move): Promise<void> {
  const { topic, from, to, ranAt } = move;
  async function commitsOf(groupId: string) {
    const [found] = await admin.fetchOffsets({ groupId, topics: [topic] });
    return found.partitions.filter(({ offset }) => offset !== "-1");
  }

  const all = await admin.fetchTopicOffsetsByTimestamp(topic, ranAt.getTime());
  const { length: count } = await commitsOf(to);
  const isDone = from === to ? count === all.length : count > 0;
  if (isDone) return;
  const { groups: [old] } = await admin.describeGroups([from]);
  if (old.state === "Dead") throw new Error(`there is no group ${from}`);
  if (old.members.length > 0) throw new Error(`${from} is still running`);

  // Where they have no commit, nothing had come for them by `ranAt`.
  const commits = await commitsOf(from);
  const partitions = all.map((byTime) =>
    commits.find(({ partition }) => partition === byTime.partition) ?? byTime
  );
  await admin.setOffsets({ groupId: to, topic, partitions });
}
