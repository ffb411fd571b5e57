// SPDX-License-Identifier: MIT

// One measurement in a fresh process: one client reads a queue that is already
// full. The clock runs from the start of the first handler to the end of the
// last.

import { memoryUsage } from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import type { Greeting } from "../../../lib/script.ts";
import { CLIENTS, type Job } from "./clients.ts";

const job: Job = JSON.parse(Deno.args[0]);
const { count, ioMs, rejectEvery } = job;
let [started, finished] = [0, 0];

// Sampled, since the system's own peak includes that of the parent process.
let peak = 0;
setInterval(() => peak = Math.max(peak, memoryUsage.rss()), 100);

/** The work that every client does for a message. It throws to reject. */
async function work({ number }: Greeting): Promise<void> {
  started ||= performance.now();
  if (ioMs) await sleep(ioMs);
  if (++finished === count) {
    const ms = performance.now() - started;
    console.log(JSON.stringify({ ms, peakKb: peak / 1024 }));
    setTimeout(Deno.exit, 200);
  }
  if (rejectEvery && number % rejectEvery === 0) throw new Error("rejected");
}

await CLIENTS[job.client](job, work);
