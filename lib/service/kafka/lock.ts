// SPDX-License-Identifier: MIT

// A lock made of a consumer group: its only member holds it. Kafka lets nobody
// finish joining until every earlier member has answered or timed out, so the
// lock of a process that was killed is free after its session timeout.

import type { Log } from "../pump.ts";
import { type Session, sleep } from "../transport/session.ts";
import type { Connection } from "./connection.ts";

const PATIENCE_MS = 10_000;

export const lockOf = (dlq: string): string => `${dlq}.lock`;

/** Holds the DLQ's lock until the session ends, and ends it if that is lost. */
export async function lock(
  kafka: Connection,
  session: Session,
  dlq: string,
  log: Log,
): Promise<void> {
  const { consumer } = await kafka.consumer(lockOf(dlq), session, log);
  let holder: string | undefined;
  let joinedAs: string;
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    consumer.pause([{ topic: dlq }]); // It is here to be counted, not to read.
    joinedAs = payload.memberId;
    if (!holder || holder === joinedAs) return;
    session.lose(new Error(`the lock on ${dlq} timed out: run it again`));
  });
  await consumer.subscribe({ topics: [dlq] });

  let deadline: number | undefined;
  while (!session.signal.aborted) {
    await consumer.run({ autoCommit: false });
    if (session.signal.aborted) return;
    const { members } = await consumer.describeGroup();
    if (members.length === 1 && members[0].memberId === joinedAs!) {
      holder = joinedAs;
      return;
    }
    await consumer.stop();
    if (Date.now() > (deadline ??= Date.now() + PATIENCE_MS)) {
      throw new Error(`another replay or purge of ${dlq} is running`);
    }
    await sleep(200 + Math.random() * 800, session.signal);
  }
}
