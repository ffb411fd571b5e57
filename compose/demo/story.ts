// SPDX-License-Identifier: MIT

// What each sample should do with seven greetings, and whether it did.

import type { Line } from "./script.ts";

export const SAMPLES = ["reject", "defer", "dont-ack"] as const;
export type Sample = typeof SAMPLES[number];
export const COUNT = 7;
export const DELAYS = [1000, 2000, 4000];

export type Transcript = Record<"send" | "receive" | "dlq", Line[]>;

export interface Event {
  number: number;
  kind: string;
  at: number;
}

const FAILING = {
  "reject": { every: 5, kinds: ["rejected"] },
  "defer": { every: 3, kinds: ["deferred", "deferred", "handled"] },
  "dont-ack": { every: 5, kinds: ["not acked", "not acked", "handled"] },
};

export const MORALS: Record<Sample, string> = {
  "reject": "#5 went to the DLQ, and the rest were handled",
  "defer": "#3 and #6 stepped aside twice, and were handled late",
  "dont-ack": "#5 held up the line twice, and nothing was skipped",
};

/** A line names its greeting by its text, "Hello #3", or by its id. */
export function numberIn(line: string): number | undefined {
  const [, number] = line.match(/(?:Hello #|hello-)(\d+)/) ?? [];
  return number ? Number(number) : undefined;
}

export function eventsIn(lines: Line[]): Event[] {
  return lines.flatMap(({ text, at }) => {
    const [kind] = text.match(
      /^(sent|received|handled|rejected|deferred|not acked|dead letter)\b/,
    ) ?? [];
    const number = numberIn(text) ?? 0;
    return kind ? [{ number, kind, at }] : [];
  });
}

/** Everything that went against the story. */
export function faultsIn(sample: Sample, transcript: Transcript): string[] {
  const faults: string[] = [];
  const expect = (what: string, got: unknown[], wanted: unknown[]): void => {
    if (`${got}` === `${wanted}`) return;
    faults.push(`${what}: expected [${wanted}], saw [${got}]`);
  };
  const events = eventsIn(transcript.receive);
  const { every, kinds } = FAILING[sample];

  for (let number = 1; number <= COUNT; number++) {
    const own = events.filter((event) => event.number === number);
    const outcomes = number % every === 0 ? kinds : ["handled"];
    const wanted = outcomes.flatMap((outcome) => ["received", outcome]);
    expect(`Hello #${number}`, own.map(({ kind }) => kind), wanted);

    const tries = own.filter(({ kind }) => kind === "received");
    tries.slice(1).forEach(({ at }, i) => {
      const due = tries[i].at + (sample === "defer" ? DELAYS[i] : 1000);
      // The slack is for timers and timestamps, which round to 1 ms.
      if (at < due - 2) faults.push(`Hello #${number} came back early`);
    });
  }

  const order = events.map(({ number }) => number);
  if (sample !== "defer") expect("order", order, order.toSorted());
  else if (order.lastIndexOf(3) < order.indexOf(4)) {
    faults.push("Hello #4 waited for Hello #3");
  }

  const letters = eventsIn(transcript.dlq).map(({ number }) => number);
  expect("dead letters", letters, sample === "reject" ? [5] : []);
  return faults;
}
