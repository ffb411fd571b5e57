// SPDX-License-Identifier: MIT

// What a receiver asks about the other members each time that it has joined.

import kafkajs, { type Admin } from "kafkajs";
import { LastingError } from "./errors.ts";
import { isRetryTopic } from "./retry-topics.ts";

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
  const other = topics.find((topic) => !isRetryTopic(group, topic));
  if (!other) return topics;
  throw new LastingError(
    `the group ${group} reads both ${source} and ${other}: ` +
      "give each topic a group of its own",
  );
}
