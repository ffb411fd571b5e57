// SPDX-License-Identifier: MIT

// Counts messages, with no lock and no publishing.

import type { ChannelModel, Replies } from "amqplib";
import { errorText } from "../../report.ts";
import {
  type Counts,
  MAX_DELAY,
  type Waiting,
  waitQueueOf,
} from "../../transport/contract.ts";
import { roundUp } from "../../transport/receiver.ts";
import { within } from "../../transport/session.ts";
import { ACCESS_REFUSED, codeOf, RESOURCE_LOCKED } from "../client/errors.ts";
import { aside, find } from "../client/queues.ts";

const LEADER_MS = 10_000;
/** Each question takes a channel, and a broker may allow only a few. */
const ASKED_TOGETHER = 8;

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const times = (unit: number, counts: number[]): number[] =>
  counts.map((count) => count * unit);

/** AMQP can't list queues, so we ask for the delays that people pick. */
const ROUND = [
  ...[0, 1, 5, 10, 20, 25, 50, 100, 150, 200, 250, 300, 400, 500, 600, 750],
  ...[800, 1500, 2500, 7500],
  ...times(SECOND, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 16, 20, 25, 30]),
  ...times(SECOND, [32, 40, 45, 50, 64, 90, 150]),
  ...times(MINUTE, [1, 2, 3, 4, 5, 6, 8, 10, 15, 16, 20, 25, 30, 40, 45, 90]),
  ...times(HOUR, [1, 2, 3, 4, 5, 6, 8, 10, 12]),
  ...times(DAY, [1, 2, 3, 5, 7, 14]),
];

/** The delays that a delay at the throw is rounded up to. */
function steps(): number[] {
  const all = [roundUp(0, [])];
  while (all.at(-1)! < MAX_DELAY) all.push(roundUp(all.at(-1)! + 1, []));
  return all;
}

/**
 * Resolves with undefined if there is no such queue. A quorum queue that has no
 * leader counts as empty and unused, so we check that with a `get`, which only
 * a leader can answer.
 */
export async function countOf(
  connection: ChannelModel,
  queue: string,
): Promise<Replies.AssertQueue | undefined> {
  const found = await find(connection, queue);
  if (!found || found.messageCount > 0 || found.consumerCount > 0) return found;
  const getting = aside(connection, (channel) => channel.get(queue));
  const message = await within(LEADER_MS, getting).catch((cause) => {
    // So says the leader of a queue that has a single active consumer.
    if (codeOf(cause) === RESOURCE_LOCKED) return false as const;
    throw codeOf(cause) ? cause : noLeader(queue);
  });
  if (!message) return await find(connection, queue);
  // It had only just come, or its leader had. It has gone back to its place.
  return { ...found, messageCount: message.fields.messageCount + 1 };
}

/** RabbitMQ may answer that `get` by closing the connection. */
export function explainNoLeader(error: unknown): never {
  const refusal = /Cannot get a message from queue 'queue '(.*)' in vhost/;
  const queue = errorText(error).match(refusal)?.[1];
  throw queue ? noLeader(queue) : error;
}

function noLeader(queue: string): Error {
  const remedy = "check that most of its nodes are up, and try again";
  return new Error(`can't count ${queue}, as it has no leader: ${remedy}`);
}

/** The source and its wait queues. */
export async function countAround(
  connection: ChannelModel,
  topic: string,
  delays?: readonly number[],
): Promise<Counts> {
  const { messageCount: backlog = 0, consumerCount: receivers = 0 } =
    await countIfAllowed(connection, topic) ?? {};
  const toAsk = [...new Set([...delays ?? ROUND, ...steps()])];
  const waiting: Waiting[] = [];
  async function askInTurn(): Promise<void> {
    while (toAsk.length > 0) {
      const delay = toAsk.pop()!;
      const name = waitQueueOf(topic, delay);
      const queue = await countIfAllowed(connection, name);
      if (queue) waiting.push({ delay, count: queue.messageCount });
    }
  }
  await Promise.all(Array.from({ length: ASKED_TOGETHER }, askInTurn));
  waiting.sort((a, b) => a.delay - b.delay);
  const counts = { source: { backlog, receivers }, waiting };
  return delays ? counts : { ...counts, delaysGuessed: true };
}

/**
 * Whoever is on call may be allowed to read only the DLQ. We then can't check a
 * zero, and newer brokers hide the queue altogether.
 */
function countIfAllowed(
  connection: ChannelModel,
  queue: string,
): Promise<Replies.AssertQueue | undefined> {
  return countOf(connection, queue).catch((error) => {
    if (codeOf(error) !== ACCESS_REFUSED) throw error;
    return find(connection, queue).catch(unlessHidden);
  });
}

function unlessHidden(error: unknown): undefined {
  if (codeOf(error) !== ACCESS_REFUSED) throw error;
}
