// SPDX-License-Identifier: MIT

// The pump beside the bare clients. A round measures both sides, which take
// turns to go first, and a figure is the median of the rounds' ratios.

import { cpus, totalmem } from "node:os";
import { deferAll, lateness } from "./bench/deferrals.ts";
import { fill } from "./bench/fill.ts";
import type { Job, Result } from "./bench/loops.ts";
import { deleteTopic, throwawayName } from "./brokers/clients.ts";
import { ensure } from "./brokers/ensure.ts";
import { type Broker, BROKERS, TITLES } from "./brokers/instance.ts";
import { choose } from "./choose.ts";
import { Script } from "./demo/script.ts";

type Side = Partial<Job> & { waiting?: number };

const COUNT = 20_000;
const HOUR = 3_600_000;

const chosen = choose("bench", BROKERS);
const brokers = chosen.length > 0 ? chosen : BROKERS;
for (const broker of brokers) if (!await ensure(broker)) Deno.exit(1);

const memory = Math.round(totalmem() / 2 ** 30);
console.log(
  `\n${cpus().length} × ${cpus()[0].model}, ${memory} GiB, ` +
    `Deno ${Deno.version.deno}`,
);

for (const broker of brokers) {
  console.log(`\n${TITLES[broker]}`);
  const fast = broker === "kafka" ? {} : { prefetch: 100 };
  for (const side of broker === "kafka" ? [fast] : [{ prefetch: 1 }, fast]) {
    const at = side.prefetch ? `, prefetch ${side.prefetch}` : "";
    const rejecting = { ...side, rejectEvery: 10 };
    await rates(broker, `all succeed${at}`, side, { ...side, bare: true });
    await rates(broker, `every 10th rejected${at}`, rejecting, {
      ...rejecting,
      bare: true,
    });
  }
  if (broker === "rabbitmq") {
    const ours = { ...fast, rejectEvery: 10 };
    const bare = { ...ours, bare: true, twoConnections: true };
    await rates(broker, "the same, bare on two connections", ours, bare);
  }
  await rates(broker, "1,000 deferred wait", { ...fast, waiting: 1000 }, fast);

  const runs: number[][] = [];
  for (let round = 0; round < 3; round++) {
    runs.push(await onTopic(broker, (topic) => lateness(broker, topic, 1000)));
  }
  const earliest = Math.min(...runs.flat());
  const p99 = median(runs.map((late) => late[Math.floor(late.length * 0.99)]));
  report(
    "a 1 s deferral is late by",
    `${(p99 / 10).toFixed(1)}% at p99; never less than ${
      earliest.toFixed(1)
    } ms`,
    earliest >= 0 && p99 <= (broker === "kafka" ? 150 : 50),
  );

  const rounds = await compare(broker, { ...fast, count: 10 * COUNT }, fast);
  const time = median(rounds.map(([big, small]) => big.ms / small.ms));
  const peak = median(rounds.map(([big, small]) => big.peakKb / small.peakKb));
  report("200,000 to 20,000: time", time.toFixed(2), time <= 11);
  report("200,000 to 20,000: peak memory", peak.toFixed(2), peak <= 1.5);
}

async function rates(
  broker: Broker,
  name: string,
  ours: Side,
  beside: Side,
): Promise<void> {
  const rounds = await compare(broker, ours, beside);
  const ratio = median(rounds.map(([a, b]) => b.ms / a.ms));
  const rate = Math.round(COUNT / median(rounds.map(([a]) => a.ms)) * 1000);
  const figure = `${ratio.toFixed(2)} (${rate}/s, ${rounds.length} rounds)`;
  report(name, figure, ratio >= 0.9);
}

/** Short rounds are noisy, so we go on for a minute: from 3 rounds up to 21. */
async function compare(broker: Broker, ...sides: Side[]): Promise<Result[][]> {
  const rounds: Result[][] = [];
  const enough = Date.now() + 60_000;
  for (
    let n = 0;
    n < 3 || n % 2 === 0 || (n < 21 && Date.now() < enough);
    n++
  ) {
    const round: Result[] = [];
    for (const i of n % 2 ? [1, 0] : [0, 1]) {
      round[i] = await measure(broker, sides[i]);
    }
    rounds.push(round);
  }
  return rounds;
}

function measure(broker: Broker, side: Side): Promise<Result> {
  return onTopic(broker, async (topic) => {
    const job: Job = { broker, topic, count: COUNT, delays: [HOUR], ...side };
    if (side.waiting) {
      await fill(broker, topic, side.waiting);
      await deferAll(broker, topic, side.waiting, job.delays);
    }
    await fill(broker, topic, job.count);
    const args = ["run", "-A", "compose/bench/loops.ts", JSON.stringify(job)];
    const loop = new Script(args);
    await loop.exited;
    return JSON.parse((await loop.prints(/^{"ms"/))[0].text);
  });
}

function onTopic<T>(
  broker: Broker,
  use: (topic: string) => Promise<T>,
): Promise<T> {
  const topic = throwawayName("bench");
  return use(topic).finally(() => deleteTopic(broker, topic, [1000, HOUR]));
}

function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
}

function report(name: string, figure: string, met: boolean): void {
  console.log(`  ${met ? "met   " : "MISSED"} ${name.padEnd(34)} ${figure}`);
}
