// SPDX-License-Identifier: MIT

// What the parts of one call on a DLQ share, for the length of a session.

import type { ChannelModel } from "amqplib";
import type { Log } from "../../report.ts";
import { type Session, unlessStalled } from "../../transport/session.ts";
import { STALL_MS } from "../client/connection.ts";
import type { QueueType } from "../client/inspect.ts";
import type { Link } from "../client/link.ts";

export interface Access {
  topic: string;
  dlq: string;
  type: QueueType;
  log: Log;
  session: Session;
  connection: ChannelModel;
  /** A second connection, so that our acks get through during an alarm. */
  publishing(): Promise<Link>;
  /** While we read the DLQ: its length at our last count, with what we hold. */
  length?: number;
}

/** How long a pass that holds letters waits, once it is told to stop. */
export const FINISH_MS = 10_000;

/** Waits for an answer, but only for `ms` once the session has ended. */
export function ask<T>(
  { signal }: Session,
  answer: Promise<T>,
  ms = STALL_MS,
): Promise<T> {
  return unlessStalled(answer, signal, ms);
}
