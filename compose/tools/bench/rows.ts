// SPDX-License-Identifier: MIT

// What each row of the benchmark measures, and its target.

import {
  kafkaAddress,
  rabbitmqAddress,
} from "../../../lib/service/command/address.ts";
import { deleteTopic, throwawayName } from "../../brokers/clients.ts";
import type { Broker } from "../../brokers/kinds.ts";
import { Script } from "../../demo/script.ts";
import { lateness } from "./lateness.ts";
import { parkingTime } from "./parking.ts";
import { fill } from "./fill.ts";
import type { Job } from "./clients.ts";

interface Result {
  ms: number;
  peakKb: number;
}

export interface Figure {
  what: string;
  rounds: number[];
  least?: number;
  most?: number;
  note?: string;
}

type Side = Pick<Job, "client" | "count"> & Partial<Job>;

const IO = { concurrency: 100, ioMs: 10 };
const REJECTING = { concurrency: 100, rejectEvery: 10 };

// Each count makes a measurement last some seconds.
export const ROWS: Record<string, () => Promise<Figure[]>> = {
  "kafka:io": () =>
    rate("kafka", { ...IO, count: 30_000 }, {
      client: "async-retry",
      count: 3000,
    }, 6),
  "kafka:reject": () =>
    rate("kafka", { ...REJECTING, count: 100_000 }, {
      client: "async-retry",
      count: 50_000,
    }, 1.5),
  "kafka:plain": () =>
    rate("kafka", { count: 300_000 }, { client: "kafkajs" }, 0.9),
  "kafka:scale": () => scale("kafka"),
  "kafka:late": () => late("kafka", 15),
  "rabbitmq:io": () =>
    rate("rabbitmq", { ...IO, count: 20_000 }, { client: "rascal" }, 1.1),
  "rabbitmq:reject": () =>
    rate("rabbitmq", { ...REJECTING, count: 25_000 }, { client: "rascal" }, 1),
  "rabbitmq:plain": () =>
    rate("rabbitmq", { count: 3000 }, { client: "amqplib" }, 0.9),
  "rabbitmq:scale": () => scale("rabbitmq"),
  "rabbitmq:late": () => late("rabbitmq", 5),
  "in-order": parking,
};

async function rate(
  broker: Broker,
  work: Omit<Side, "client">,
  peer: Pick<Job, "client"> & Partial<Job>,
  least: number,
): Promise<Figure[]> {
  const sides: Side[] = [{ ...work, client: "pump" }, { ...work, ...peer }];
  const rounds = (await compare(broker, sides, 5))
    .map((round) => round.map(({ ms }, i) => sides[i].count / ms * 1000));
  const typical = (i: number): number =>
    Math.round(rounds.map((rates) => rates[i]).sort((a, b) => a - b)[2]);
  return [{
    what: `rate beside ${peer.client}`,
    rounds: rounds.map(([ours, theirs]) => ours / theirs),
    least,
    note: `${typical(0)}/s beside ${typical(1)}/s`,
  }];
}

async function scale(broker: Broker): Promise<Figure[]> {
  const sides = [200_000, 20_000].map((count): Side => ({
    ...IO,
    client: "pump",
    count,
  }));
  const rounds = await compare(broker, sides, 3);
  const ratios = (of: keyof Result): number[] =>
    rounds.map(([big, small]) => big[of] / small[of]);
  return [
    { what: "time for 10 times as many", rounds: ratios("ms"), most: 11 },
    { what: "peak memory for that", rounds: ratios("peakKb"), most: 1.5 },
  ];
}

async function late(broker: Broker, most: number): Promise<Figure[]> {
  const rounds: number[][] = [];
  while (rounds.length < 3) {
    const ms = await onTopic(broker, (topic) => lateness(broker, topic, 1000));
    rounds.push(ms.sort((a, b) => a - b));
  }
  const p99 = rounds.map((ms) => ms[Math.floor(ms.length * 0.99)] / 10);
  return [
    { what: "% late at p99, for 1 s", rounds: p99, most },
    {
      what: "ms late at the least",
      rounds: [Math.min(...rounds.flat())],
      least: 0,
    },
  ];
}

async function parking(): Promise<Figure[]> {
  const rounds: number[] = [];
  while (rounds.length < 3) {
    rounds.push(await parkingTime(10_000) / await parkingTime(1000));
  }
  return [{ what: "time for 10 times as many keys", rounds, most: 12 }];
}

/** A round measures each side once, and they take turns to go first. */
async function compare(
  broker: Broker,
  sides: Side[],
  times: number,
): Promise<Result[][]> {
  await using stack = new AsyncDisposableStack();
  const topics = sides.map(() => throwawayName("bench"));
  for (const topic of topics) stack.defer(() => deleteTopic(broker, topic, []));
  const rounds: Result[][] = [];
  for (let n = 0; n < times; n++) {
    rounds[n] = [];
    for (const i of n % 2 ? [1, 0] : [0, 1]) {
      const [topic, side] = [topics[i], sides[i]];
      // A Kafka topic is filled once, and each round reads it as a new group.
      if (broker === "rabbitmq" || n === 0) {
        await fill(broker, topic, side.count);
      }
      const job: Job = {
        ...kafkaAddress(),
        ...rabbitmqAddress(),
        broker,
        topic,
        group: `${topic}.${n}`,
        ...side,
      };
      const loop = new Script([
        "run",
        "-A",
        "compose/tools/bench/loop.ts",
        JSON.stringify(job),
      ]);
      await loop.exited;
      rounds[n][i] = JSON.parse((await loop.prints(/^{"ms"/))[0].text);
    }
  }
  return rounds;
}

function onTopic<T>(
  broker: Broker,
  use: (topic: string) => Promise<T>,
): Promise<T> {
  const topic = throwawayName("bench");
  return use(topic).finally(() => deleteTopic(broker, topic, [1000]));
}
