// SPDX-License-Identifier: MIT

// A consumer hears nothing when its node hangs, or its queue loses its leader.
// So a receiver asks for the queue's count now and then.

import type { Channel } from "amqplib";
import { sleep } from "../../transport/session.ts";
import { count, TRUSTED_MS } from "../client/queues.ts";

export const LOOK_EVERY_MS = 3000;
/** More than an election takes. */
const LEADERLESS_LOOKS = 3;

/** Until the signal aborts, tells `onLook` how many consumers the queue has. */
export async function lookOut(
  channel: Channel,
  queue: string,
  signal: AbortSignal,
  onLook?: (consumers: number) => Promise<void>,
): Promise<void> {
  for (let leaderless = 0; leaderless < LEADERLESS_LOOKS;) {
    await sleep(LOOK_EVERY_MS, signal);
    if (signal.aborted) return;
    const asked = Date.now();
    const { consumerCount } = await count(channel, queue);
    if (signal.aborted) return;
    // A leader would count us. A slow 0 may come from one that is only busy.
    const isLeaderless = consumerCount === 0 && Date.now() - asked < TRUSTED_MS;
    leaderless = isLeaderless ? leaderless + 1 : 0;
    await onLook?.(consumerCount);
  }
  throw new Error(
    `${queue} has no leader: check that most of its nodes are up`,
  );
}
