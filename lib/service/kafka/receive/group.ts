// SPDX-License-Identifier: MIT

// What a receiver asks about its group, as it joins.

import kafkajs, { type Admin, type MemberDescription } from "kafkajs";
import { sleep } from "../../transport/session.ts";
import { LastingError } from "../client/errors.ts";
import { isRetryTopic } from "./retry-topics.ts";

/** Long enough for a newcomer that is in the wrong group to see it and leave. */
const PATIENCE_MS = 10_000;

/**
 * The retry topics that any member reads. It refuses a second source topic, as
 * the two subscriptions would be given each other's retries. A member that
 * `wasHereFirst` waits for the other to go, so a slip stops only the newcomer.
 */
export async function retryTopicsInUse(
  admin: Admin,
  { group, topic: source }: { group: string; topic: string },
  wasHereFirst: boolean,
  signal: AbortSignal,
): Promise<string[]> {
  const deadline = Date.now() + (wasHereFirst ? PATIENCE_MS : 0);
  for (;;) {
    const members = await membersOf(admin, group);
    const topics = members.flat().filter((topic) => topic !== source);
    const other = topics.find((topic) => !isRetryTopic(group, topic));
    if (!other) return topics;
    if (signal.aborted || Date.now() >= deadline) {
      throw new LastingError(
        `the group ${group} reads both ${source} and ${other}: ` +
          "give each topic a group of its own",
      );
    }
    await sleep(100, signal);
  }
}

/** The topics of each member. */
export async function membersOf(
  admin: Admin,
  group: string,
): Promise<string[][]> {
  const { groups } = await admin.describeGroups([group]);
  return groups[0].members.map(topicsOf);
}

/** During a rebalance Kafka gives none. */
export function topicsOf({ memberMetadata }: MemberDescription): string[] {
  if (memberMetadata.length === 0) return [];
  return kafkajs.AssignerProtocol.MemberMetadata.decode(memberMetadata)!.topics;
}
