// SPDX-License-Identifier: MIT

import type { Log } from "../../report.ts";
import type { Lanes, Wait } from "../../transport/lanes.ts";
import type { Session } from "../../transport/session.ts";
import type { FetchedRecord } from "../client/fetched-record.ts";
import type { Commit } from "./commits.ts";
import type { Partition } from "./partition.ts";

/** One receiver's wishes, and what it remembers from session to session. */
export interface Reading {
  topic: string;
  group: string;
  fromBeginning: boolean;
  concurrency: number;
  log: Log;
  lanes(session: Session): Lanes;
  /** Resolves with false if the record was not acked. */
  handle(
    from: Partition,
    record: FetchedRecord,
    redeliveries: number,
    signal: AbortSignal,
    wait: Wait,
  ): Promise<boolean>;
  /**
   * For each partition that we have let go, the offset of the group's commit,
   * and what we settled but could not commit. Without that, a handler that
   * blocks until we are evicted would be given the same record for ever.
   */
  former: Map<string, { committed: number; uncommitted?: Commit }>;
  /** Our name in the group in the last session, if that could not leave. */
  formerId?: string;
  /** Set once Kafka has refused a commit's metadata as too large. */
  bareCommits?: boolean;
}
