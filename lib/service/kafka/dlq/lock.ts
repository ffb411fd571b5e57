// SPDX-License-Identifier: MIT

// A lock made of a consumer group: its only member holds it. Kafka lets nobody
// finish joining until every earlier member has answered or timed out, so the
// lock of a process that was killed is free after its session timeout.

import { type Session, sleep } from "../../transport/session.ts";
import type { Connection } from "../client/connection.ts";
import { explain } from "../client/errors.ts";
import { describeGroup } from "./group.ts";

const PATIENCE_MS = 10_000;

/** Holds the DLQ's lock until the session ends, and ends it if that is lost. */
export async function lock(
  kafka: Connection,
  session: Session,
  dlq: string,
): Promise<void> {
  const group = `${dlq}.lock`;
  // Joining would give up on a coordinator that is still loading.
  await describeGroup(kafka, group, session.signal);
  if (session.signal.aborted) return;

  const client = kafka.client();
  const config = kafka.consumerConfig(group);
  const consumer = client.kafka.consumer({
    ...config,
    rebalanceTimeout: 3 * config.sessionTimeout!, // It has no handler to wait for.
    maxWaitTimeInMs: 20, // It fetches nothing, but leaving waits this long.
    retry: { ...config.retry, restartOnFailure: () => Promise.resolve(false) },
  });
  let holder: string | undefined;
  let joinedAs: string | undefined;
  client.endSessionOnTrouble(session, () => joinedAs !== undefined);
  session.onEnd(() => client.closeAfter(consumer.disconnect()));
  const { CRASH, GROUP_JOIN } = consumer.events;
  consumer.on(CRASH, ({ payload }) => session.lose(explain(payload.error)));
  consumer.on(GROUP_JOIN, ({ payload }) => {
    consumer.pause([{ topic: dlq }]); // It is here to be counted, not to read.
    joinedAs = payload.memberId;
    if (!holder || holder === joinedAs) return;
    session.lose(new Error(`the lock on ${dlq} timed out: run it again`));
  });
  await consumer.connect();
  await consumer.subscribe({ topics: [dlq] });

  let deadline: number | undefined;
  while (!session.signal.aborted) {
    await consumer.run({ autoCommit: false });
    if (session.signal.aborted) return;
    const { members } = await consumer.describeGroup();
    if (members.length === 1 && members[0].memberId === joinedAs) {
      holder = joinedAs;
      return;
    }
    await consumer.stop();
    deadline ??= Date.now() + PATIENCE_MS;
    if (Date.now() > deadline) {
      throw new Error(`another replay or purge of ${dlq} is running`);
    }
    await sleep(200 + Math.random() * 800, session.signal);
  }
}
