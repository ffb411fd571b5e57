// SPDX-License-Identifier: MIT

// Does one job, in a process of its own, and prints its time and peak memory.
// It runs under Deno and under Node.

import { argv, exit, memoryUsage } from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { connectPump, QUIET, RECEIVERS, SENDERS } from "./clients.ts";
import type { Job } from "./job.ts";

const job: Job = JSON.parse(argv[2]);
const { task, client, count, ioMs, rejectEvery, concurrency = 1 } = job;
let [started, finished] = [0, 0];

// Sampled, since the system's own peak includes that of the parent process.
let peak = 0;
const sample = (): number => peak = Math.max(peak, memoryUsage.rss());
setInterval(sample, 100);

function report(): void {
  const ms = performance.now() - started;
  console.log(JSON.stringify({ ms, peakKb: sample() / 1024 }));
  setTimeout(exit, 500); // Time for the last copies and acks.
}

/** The clock runs from the start of the first handler to the end of the last. */
async function handle({ number }: { number: number }): Promise<void> {
  started ||= performance.now();
  if (ioMs) await sleep(ioMs);
  if (++finished === count) report();
  if (rejectEvery && number % rejectEvery === 0) throw new Error("rejected");
}

async function sendAll(): Promise<void> {
  const send = await SENDERS[client as keyof typeof SENDERS](job);
  await send("0", "{}"); // It connects, and finds its topic.
  started = performance.now();
  let number = 0;
  await Promise.all(Array.from({ length: concurrency }, async () => {
    while (++number <= count) {
      const greeting = `Hello #${number}`;
      await send(`${number}`, JSON.stringify({ number, greeting }));
    }
  }));
  report();
}

/** The clock covers the whole call, with its connections and its lock. */
async function onLetters(): Promise<void> {
  const { broker, topic, group, id } = job;
  const name = { topic, ...broker === "kafka" && { group }, log: QUIET };
  const dlq = (await connectPump(job)).deadLetters(name);
  started = performance.now();
  let letters: number;
  if (task === "status" || task === "counts") {
    letters = (await dlq[task]()).letters;
  } else if (task === "list") letters = (await dlq.list()).length;
  else letters = await (id ? dlq.replay({ id }) : dlq.replay());
  if (letters !== count) throw new Error(`${letters} letters, not ${count}`);
  report();
}

if (task === "receive") await RECEIVERS[client](job, handle);
else await (task === "send" ? sendAll() : onLetters());
