// SPDX-License-Identifier: MIT

// What the receivers in a consumer group must agree on: the topics they read.

import kafkajs from "kafkajs";
import type { Session } from "../lib/session.ts";
import { waitQueueOf } from "../lib/transport.ts";
import type { Connection } from "./connection.ts";

/**
 * The delay of one of this group's retry topics; undefined for other topics.
 */
export function delayOf(group: string, topic: string): number | undefined {
  const delay = Number(topic.match(/\.retry\.(\d+)$/)?.[1]);
  return topic === waitQueueOf(group, delay) && delay >= 0 ? delay : undefined;
}

/** All of them, for earlier delay settings may have left messages behind. */
export async function retryTopics(
  kafka: Connection,
  group: string,
): Promise<string[]> {
  const all = await kafka.admin((admin) => admin.listTopics());
  return all.filter((topic) => delayOf(group, topic) !== undefined);
}

/** Called at each rebalance. `topics` starts with the source. */
export function checkGroup(
  kafka: Connection,
  session: Session,
  group: string,
  topics: string[],
): void {
  // A receiver that joins with other delays brings topics that all must read.
  retryTopics(kafka, group).then((all) => {
    const added = all.find((topic) => !topics.includes(topic));
    if (added) throw new Error(`${added} is new`);
  }).catch(session.lose);

  // Two subscriptions in one group would be given each other's retries.
  const [source] = topics;
  if (group === source) return;
  session.work(async () => {
    const sources = await sourcesOf(kafka, group).catch(session.lose);
    const other = sources?.find((topic) => topic !== source);
    if (!other) return;
    throw new Error(
      `the group ${group} reads both ${source} and ${other}: ` +
        "give each topic a group of its own",
    );
  });
}

async function sourcesOf(kafka: Connection, group: string): Promise<string[]> {
  const { groups } = await kafka.admin((admin) =>
    admin.describeGroups([group])
  );
  const { MemberMetadata } = kafkajs.AssignerProtocol;
  return groups[0].members
    .filter(({ memberMetadata }) => memberMetadata.length > 0) // Mid-rebalance.
    .flatMap(({ memberMetadata }) =>
      MemberMetadata.decode(memberMetadata)!.topics
    )
    .filter((topic) => delayOf(group, topic) === undefined);
}
