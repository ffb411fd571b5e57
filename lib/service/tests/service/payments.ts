// SPDX-License-Identifier: MIT

// A payment service that is busy the first time that it is called, and slow.
// It fails every refund of 13.

import { setTimeout as sleep } from "node:timers/promises";

export interface Order {
  total: number;
}

let calls = 0;
let isOpen = true;

export const database = {
  async close(): Promise<void> {
    isOpen = false;
    await sleep(10);
  },
};

export async function charge(
  { total }: Order,
  signal: AbortSignal,
): Promise<void> {
  if (++calls === 1) throw new Error("busy");
  console.log(`charging ${total}`);
  await sleep(1000, undefined, { signal });
  if (!isOpen) throw new Error("the database is closed");
  console.log(`charged ${total}`);
}

export async function refund(
  { total }: Order,
  signal: AbortSignal,
): Promise<void> {
  await sleep(10, undefined, { signal });
  if (total === 13) throw new Error("HTTP 500");
  console.log(`refunded ${total}`);
}
