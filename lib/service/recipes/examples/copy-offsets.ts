// SPDX-License-Identifier: MIT

// Moving in from plain kafkajs, where one group reads several topics. Here each
// topic has a group of its own, which must start where the old group stopped.

import type { Admin } from "kafkajs";

/** Call it for each topic, once every consumer in `from` has stopped. */
export async function copyOffsets(
  admin: Admin,
  topic: string,
  from: string,
  to: string,
): Promise<void> {
  async function offsetsOf(groupId: string) {
    const [found] = await admin.fetchOffsets({ groupId, topics: [topic] });
    return found.partitions;
  }
  const isSet = ({ offset }: { offset: string }) => offset !== "-1";

  if ((await offsetsOf(to)).some(isSet)) return; // It has been done already.
  const { groups: [old] } = await admin.describeGroups([from]);
  if (old.members.length > 0) throw new Error(`${from} is still running`);
  const partitions = await offsetsOf(from);
  if (!partitions.some(isSet)) throw new Error(`${from} never read ${topic}`);
  await admin.setOffsets({ groupId: to, topic, partitions });
}
