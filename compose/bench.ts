// SPDX-License-Identifier: MIT

// The pump beside the bare clients. Each figure is the median of rounds in which
// the two sides take turns to go first.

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

const ROUNDS = 5;
const COUNT = 20_000;
const HOUR = 3_600_000;

const chosen = choose("bench", BROKERS);
const brokers = chosen.length > 0 ? chosen : BROKERS;
for (const broker of brokers) if (!await ensure(broker)) Deno.exit(1);

const memory = Math.round(totalmem() / 2 ** 30);
console.log(
  `\n${cpus().length} × ${cpus()[0].model}, ${memory} GiB, ` +
    `Deno ${Deno.version.deno}, median of ${ROUNDS} rounds`,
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
  for (let round = 0; round < ROUNDS; round++) {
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

  const [big, small] = await compare(
    broker,
    { ...fast, count: 10 * COUNT },
    fast,
  );
  const [time, peak] = [big.ms / small.ms, big.peakKb / small.peakKb];
  const mib = ({ peakKb }: Result): number => Math.round(peakKb / 1024);
  report("200,000 to 20,000: time", `${time.toFixed(2)}`, time <= 11);
  report(
    "200,000 to 20,000: peak memory",
    `${peak.toFixed(2)} (${mib(big)} and ${mib(small)} MiB)`,
    peak <= 1.5,
  );
}

async function rates(
  broker: Broker,
  name: string,
  ours: Side,
  beside: Side,
): Promise<void> {
  const results = await compare(broker, ours, beside);
  const [a, b] = results.map(({ ms }) => Math.round(COUNT / ms * 1000));
  report(name, `${(a / b).toFixed(2)} (${a}/s and ${b}/s)`, a / b >= 0.9);
}

async function compare(broker: Broker, ...sides: Side[]): Promise<Result[]> {
  const results: Result[][] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    for (const i of round % 2 ? [1, 0] : [0, 1]) {
      results[i].push(await measure(broker, sides[i]));
    }
  }
  return results.map((rounds) => ({
    ms: median(rounds.map(({ ms }) => ms)),
    peakKb: median(rounds.map(({ peakKb }) => peakKb)),
  }));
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
