// SPDX-License-Identifier: MIT

// How each kind of figure is measured.

import { deleteTopic, throwawayName } from "../../brokers/clients.ts";
import type { Broker } from "../../brokers/kinds.ts";
import { fill, fillDlq, idOf } from "./fill.ts";
import { type Job, measure, type Result } from "./job.ts";
import { lateness } from "./lateness.ts";
import { parkingTime } from "./parking.ts";

export interface Figure {
  what: string;
  rounds: number[];
  least?: number;
  most?: number;
  note?: string;
}

type Side = Pick<Job, "count"> & Partial<Job>;

const LETTERS = 21_000;
const [MANY, FEW] = [200_000, 20_000];

export const median = (values: number[]): number =>
  values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

async function repeat<T>(
  times: number,
  round: (n: number) => Promise<T>,
): Promise<T[]> {
  const results: T[] = [];
  for (let n = 0; n < times; n++) results.push(await round(n));
  return results;
}

function onTopic<T>(
  broker: Broker,
  use: (topic: string) => Promise<T>,
): Promise<T> {
  const topic = throwawayName("bench");
  return use(topic).finally(() => deleteTopic(broker, topic, [1000]));
}

/** Each pair is our rate and the one beside it. */
function ratioOf(what: string, pairs: number[][], least: number): Figure {
  const [ours, theirs] = [0, 1].map((i) =>
    Math.round(median(pairs.map((pair) => pair[i])))
  );
  const rounds = pairs.map(([ours, theirs]) => ours / theirs);
  return { what, rounds, least, note: `${ours}/s beside ${theirs}/s` };
}

function growthOf(rounds: Result[][]): Figure[] {
  const ratios = (of: keyof Result): number[] =>
    rounds.map(([many, few]) => many[of] / few[of]);
  return [
    { what: "time for 10 times as many", rounds: ratios("ms"), most: 11 },
    { what: "peak memory for that", rounds: ratios("peakKb"), most: 1.5 },
  ];
}

export async function rate(
  broker: Broker,
  work: Side,
  peer: Partial<Job>,
  least: number,
): Promise<Figure[]> {
  const sides = [work, { ...work, ...peer }];
  const pairs = (await compare(broker, sides, 5))
    .map((round) => round.map(({ ms }, i) => sides[i].count / ms * 1000));
  return [ratioOf(`rate beside ${peer.client}`, pairs, least)];
}

export async function scale(
  broker: Broker,
  work: Partial<Job>,
): Promise<Figure[]> {
  return growthOf(
    await compare(broker, [MANY, FEW].map((count) => ({ ...work, count })), 1),
  );
}

export async function statusScale(broker: Broker): Promise<Figure[]> {
  const statusAndCounts = (count: number): Promise<Result[]> =>
    onTopic(broker, async (topic) => {
      await fillDlq(broker, topic, count);
      return [
        await measure({ broker, topic, count, task: "status" }),
        await measure({ broker, topic, count, task: "counts" }),
      ];
    });
  const [many, few] = [await statusAndCounts(MANY), await statusAndCounts(FEW)];
  const rounds = [many[1].ms / few[1].ms];
  return [
    ...growthOf([[many[0], few[0]]]),
    { what: "time of counts for 10 times as many", rounds, most: 2 },
  ];
}

/** The calls on a DLQ, beside the rate at which we put its letters there. */
export async function letters(broker: Broker): Promise<Figure[]> {
  const rounds = await repeat(3, () =>
    onTopic(broker, async (topic) => {
      const rateOf = async (job: Partial<Job>): Promise<number> =>
        LETTERS /
        (await measure({ broker, topic, count: LETTERS, ...job })).ms * 1000;
      await fill(broker, topic, LETTERS);
      const rejecting = await rateOf({ concurrency: 100, rejectEvery: 1 });
      await rateOf({ task: "list" });
      const rates = [
        await rateOf({ task: "list" }),
        await rateOf({ task: "replay one", id: idOf(LETTERS), count: 1 }),
        await rateOf({ task: "replay all", count: LETTERS - 1 }),
      ];
      return rates.map((rate) => [rate, rejecting]);
    }));
  const figure = (what: string, i: number, least: number): Figure =>
    ratioOf(
      `${what}, beside rejecting`,
      rounds.map((round) => round[i]),
      least,
    );
  return [
    figure("a second list", 0, 0.8),
    figure("passing over in a replay by id", 1, 0.8),
    figure("a replay of all", 2, 0.6),
  ];
}

export async function late(broker: Broker, most: number): Promise<Figure[]> {
  const rounds = await repeat(
    3,
    () => onTopic(broker, (topic) => lateness(broker, topic, 1000)),
  );
  const p99 = rounds.map((ms) =>
    ms.sort((a, b) => a - b)[Math.floor(ms.length * 0.99)] / 10
  );
  const earliest = [Math.min(...rounds.flat())];
  return [
    { what: "% late at p99, for 1 s", rounds: p99, most },
    { what: "ms late at the least", rounds: earliest, least: 0 },
  ];
}

export async function parking(): Promise<Figure[]> {
  const rounds = await repeat(
    1,
    async () => await parkingTime(10_000) / await parkingTime(1000),
  );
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
  return await repeat(times, async (n) => {
    const results: Result[] = [];
    for (const i of n % 2 ? [1, 0] : [0, 1]) {
      const [topic, side] = [topics[i], sides[i]];
      // A Kafka topic is filled once, and each round reads it as a new group.
      if (broker === "rabbitmq" || n === 0) {
        await fill(broker, topic, side.task === "send" ? 0 : side.count);
      }
      results[i] = await measure({
        broker,
        topic,
        group: `${topic}.${n}`,
        ...side,
      });
    }
    return results;
  });
}
