// SPDX-License-Identifier: MIT

// Moving in from plain kafkajs. Each topic's group must start where the old
// consumers stopped, even in a partition for which they never committed.

import type { Admin, PartitionOffset } from "kafkajs";

export interface Move {
  topic: string;
  /** The old group, and the new one. They may be the same. */
  from: string;
  to: string;
  /** What `admin.fetchTopicOffsets` gave while the old consumers ran. */
  ends: PartitionOffset[];
}

/** Call it for each topic, once every consumer in `from` has stopped. */
export async function copyOffsets(admin: Admin, move: Move): Promise<void> {
  const { topic, from, to, ends } = move;
  async function commitsOf(groupId: string) {
    const [found] = await admin.fetchOffsets({ groupId, topics: [topic] });
    return found.partitions.filter(({ offset }) => offset !== "-1");
  }
  const offsetIn = (offsets: PartitionOffset[], partition: number) =>
    offsets.find((each) => each.partition === partition)?.offset;

  const all = await admin.fetchTopicOffsets(topic);
  const done = await commitsOf(to);
  const missing = all.filter(({ partition }) => !offsetIn(done, partition));
  if (missing.length === 0) return;
  const { groups: [old] } = await admin.describeGroups([from]);
  if (old.members.length > 0) throw new Error(`${from} is still running`);

  const known = [...await commitsOf(from), ...ends];
  const partitions = missing.map(({ partition, low }) => {
    const offset = offsetIn(known, partition) ?? low;
    return { partition, offset: offset === "-2" ? low : offset }; // "Earliest".
  });
  await admin.setOffsets({ groupId: to, topic, partitions });
  // That call can resolve with nothing stored.
  const stored = await commitsOf(to);
  if (partitions.some((p) => offsetIn(stored, p.partition) !== p.offset)) {
    throw new Error(`${to} did not get its offsets: run this again`);
  }
}
