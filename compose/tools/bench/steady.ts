// SPDX-License-Identifier: MIT

// Sends ten messages a second and receives them, in a process of its own, until
// it is killed. A message's number is the time at which it was first sent.

import { argv } from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { RECEIVERS, SENDERS } from "./clients.ts";
import type { Job } from "./job.ts";

const job: Job = JSON.parse(argv[2]);
const send = await SENDERS[job.client as keyof typeof SENDERS](job);

async function sendUntilConfirmed(number: number): Promise<void> {
  console.log(`sent ${number}`);
  for (;;) {
    try {
      return void await send(`${number}`, JSON.stringify({ number }));
    } catch {
      await sleep(200);
    }
  }
}

setInterval(() => sendUntilConfirmed(Date.now()), 100);
await RECEIVERS[job.client](
  job,
  ({ number }) => Promise.resolve(console.log(`handled ${number}`)),
);
