// SPDX-License-Identifier: MIT

// Draws what happened to each greeting, a row each, within 80 columns.

import type { Event } from "./story.ts";

const WIDTH = 64;
const LABEL = 10;

/** The mark for an event, and what fills the row until the next one. */
const MARKS: Record<string, [mark: string, after: string]> = {
  "sent": ["", "·"],
  "handled": ["●", " "],
  "rejected": ["R", " "],
  "deferred": ["D", "~"],
  "not acked": ["N", "="],
};

const LEGEND =
  "● handled   R rejected   D~ deferred   N= not acked   · waiting in line";

export function timeline(all: Event[]): string[] {
  const events = all.filter(({ kind }) => kind in MARKS);
  if (events.length === 0) return [];
  const start = Math.min(...events.map(({ at }) => at));
  const span = Math.max(...events.map(({ at }) => at)) - start;
  const seconds = Math.max(4, Math.ceil(span / 1000));
  const column = (ms: number): number =>
    Math.round(ms / 1000 / seconds * WIDTH);

  let axis = "";
  for (let s = 0; s <= seconds; s += Math.ceil(seconds / 8)) {
    axis = `${axis.padEnd(column(s * 1000))}${s}s`;
  }

  const numbers = [...new Set(events.map(({ number }) => number))];
  const rows = numbers.sort((a, b) => a - b).map((number) => {
    let [row, fill] = ["", " "];
    for (const { kind, at } of events.filter((e) => e.number === number)) {
      const [mark, after] = MARKS[kind];
      row = row.padEnd(column(at - start), fill) + mark;
      fill = after;
    }
    return `Hello #${number}`.padEnd(LABEL) + row;
  });
  return [" ".repeat(LABEL) + axis, ...rows, LEGEND];
}
