// SPDX-License-Identifier: MIT

// Counts deferred messages. AMQP can't list queues, so we ask for each wait
// queue that is likely to exist.

import type { ChannelModel } from "amqplib";
import {
  MAX_DELAY,
  type Waiting,
  waitQueueOf,
} from "../../transport/contract.ts";
import { roundUp } from "../../transport/receiver.ts";
import { ACCESS_REFUSED, codeOf } from "../client/errors.ts";
import { find } from "../client/queues.ts";

/** Each question takes a channel, and a broker may allow only a few. */
const ASKED_TOGETHER = 8;

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const times = (unit: number, counts: number[]): number[] =>
  counts.map((count) => count * unit);

/** The delays that people pick. */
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

export async function countWaiting(
  connection: ChannelModel,
  topic: string,
  delays: readonly number[] = ROUND,
): Promise<Waiting[]> {
  const toAsk = [...new Set([...delays, ...steps()])];
  const waiting: Waiting[] = [];
  async function askInTurn(): Promise<void> {
    while (toAsk.length > 0) {
      const delay = toAsk.pop()!;
      const queue = await find(connection, waitQueueOf(topic, delay)).catch(
        (error) => {
          // Newer brokers hide a queue on which the user has no permission.
          if (codeOf(error) !== ACCESS_REFUSED) throw error;
        },
      );
      if (queue) waiting.push({ delay, count: queue.messageCount });
    }
  }
  await Promise.all(Array.from({ length: ASKED_TOGETHER }, askInTurn));
  return waiting;
}
