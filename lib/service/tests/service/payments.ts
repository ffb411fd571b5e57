// SPDX-License-Identifier: MIT

// A payment service that is busy the first time that it is called, and slow.

import { setTimeout as sleep } from "node:timers/promises";

export interface Order {
  total: number;
}

let calls = 0;

export async function charge({ total }: Order): Promise<void> {
  if (++calls === 1) throw new Error("busy");
  console.log(`charging ${total}`);
  await sleep(1000);
  console.log(`charged ${total}`);
}
