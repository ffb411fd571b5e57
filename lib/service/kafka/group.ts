// SPDX-License-Identifier: MIT

// What a receiver asks about its group each time that it has joined.

import kafkajs, { type Admin } from "kafkajs";
import type { Commit } from "./membership.ts";
import { delayOf } from "./topics.ts";

/** The retry topics that any member reads. Refuses a second source topic. */
export async function retryTopicsInUse(
  admin: Admin,
  group: string,
  source: string,
): Promise<string[]> {
  const { groups } = await admin.describeGroups([group]);
  const { MemberMetadata } = kafkajs.AssignerProtocol;
  const topics = groups[0].members
    .filter(({ memberMetadata }) => memberMetadata.length > 0) // Mid-rebalance.
    .flatMap(({ memberMetadata }) =>
      MemberMetadata.decode(memberMetadata)!.topics
    )
    .filter((topic) => topic !== source);
  // Two subscriptions in one group would be given each other's retries.
  const other = topics.find((topic) => isNaN(delayOf(group, topic)));
  if (!other) return topics;
  const text = `the group ${group} reads both ${source} and ${other}: ` +
    "give each topic a group of its own";
  throw Object.assign(new Error(text), { type: "INVALID_GROUP" });
}

export async function commitsOf(
  admin: Admin,
  groupId: string,
): Promise<Commit[]> {
  return (await admin.fetchOffsets({ groupId })).flatMap((
    { topic, partitions },
  ) => partitions.map((partition) => ({ topic, ...partition })));
}
