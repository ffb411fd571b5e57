// SPDX-License-Identifier: MIT

// What a consumer group's coordinator knows of it.

import kafkajs from "kafkajs";
import { hasCode } from "../../../kafka.ts";
import { sleep } from "../../transport/session.ts";
import type { Connection } from "../client/connection.ts";
import { type Commit, commitsOf } from "../receive/commits.ts";

export interface Group {
  /** The topics of each member. During a rebalance Kafka gives none. */
  members: string[][];
  commits: Commit[];
}

const PATIENCE_MS = 60_000;
const { MemberMetadata } = kafkajs.AssignerProtocol;

/** It waits for a coordinator that is loading, as a new or restarted one is. */
export async function describeGroup(
  kafka: Connection,
  group: string,
  signal: AbortSignal,
): Promise<Group> {
  const deadline = Date.now() + PATIENCE_MS;
  while (true) {
    try {
      return await kafka.admin(async (admin) => {
        const commits = await commitsOf(admin, group);
        const { groups } = await admin.describeGroups([group]);
        const members = groups[0].members.map(({ memberMetadata: bytes }) =>
          bytes.length > 0 ? MemberMetadata.decode(bytes)!.topics : []
        );
        return { members, commits };
      });
    } catch (error) {
      const loading = hasCode(error, /COORDINATOR|LOAD_IN_PROGRESS/);
      if (!loading || signal.aborted || Date.now() > deadline) throw error;
      await sleep(250, signal);
    }
  }
}
