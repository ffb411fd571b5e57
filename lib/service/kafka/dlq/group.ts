// SPDX-License-Identifier: MIT

// What a consumer group's coordinator knows of it.

import { sleep } from "../../transport/session.ts";
import type { Connection } from "../client/connection.ts";
import { isMoving } from "../client/coordinator.ts";
import { type Commit, commitsOf } from "../receive/commits.ts";
import { membersOf } from "../receive/group.ts";

export interface Group {
  members: string[][];
  commits: Commit[];
}

const PATIENCE_MS = 60_000;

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
        return { commits, members: await membersOf(admin, group) };
      });
    } catch (error) {
      const mayWait = !signal.aborted && Date.now() < deadline;
      if (!isMoving(error) || !mayWait) throw error;
      await sleep(250, signal);
    }
  }
}
