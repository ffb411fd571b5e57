// SPDX-License-Identifier: MIT

// The pump beside the bare clients. A round measures both sides, which take
// turns to go first, and a figure is the median of the rounds' ratios.

import { cpus, totalmem } from "node:os";
import { deferAll, lateness } from "./bench/deferrals.ts";
import { fill } from "./bench/fill.ts";
import type { Job, Result } from "./bench/loops.ts";
import { deleteTopic, throwawayName } from "../brokers/clients.ts";
import { ensure } from "../brokers/ensure.ts";
import { type Broker, BROKERS, TITLES } from "../brokers/kinds.ts";
import { choose } from "../choose.ts";
import { Script } from "../demo/script.ts";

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
  await rates(broker, "1,000 deferred wait", { ...fast, waiting: 1000 }, fast);

  const runs: number[][] = [];
  for (let round = 0; round < 3; round++) {
    runs.push(await onTopic(broker, (topic) => lateness(broker, topic, 1000)));
  }
  const earliest = Math.min(...runs.flat());
  const p99 = median(runs.map((late) => quantile(late, 0.99)));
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
  const ratios = rounds.map(([a, b]) => b.ms / a.ms);
  const [low, ratio, high] = [0.25, 0.5, 0.75].map((q) => quantile(ratios, q));
  const rate = Math.round(COUNT / median(rounds.map(([a]) => a.ms)) * 1000);
  const figure = `${ratio.toFixed(3)} (${rate}/s; ${rounds.length} rounds, ` +
    `quartiles ${low.toFixed(2)} and ${high.toFixed(2)})`;
  report(name, figure, ratio >= 0.9);
}

/** Rounds are noisy, so we go on for two minutes: an odd number, 3 to 31. */
async function compare(broker: Broker, ...sides: Side[]): Promise<Result[][]> {
  const rounds: Result[][] = [];
  const enough = Date.now() + 120_000;
  const more = (n: number): boolean =>
    n < 3 || n % 2 === 0 || (n < 31 && Date.now() < enough);
  for (let n = 0; more(n); n++) {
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
  return quantile(values, 0.5);
}

function quantile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length * share)];
}

function report(name: string, figure: string, met: boolean): void {
  console.log(`  ${met ? "met   " : "MISSED"} ${name.padEnd(34)} ${figure}`);
}
