// SPDX-License-Identifier: MIT

// Keeps the front page's picture true. To draw it from a new run, delete it.

import type { Broker } from "../../brokers/kinds.ts";
import { COUNT, type Event, SAMPLES } from "../../demo/story.ts";
import { draw, type Runs } from "./drawing.ts";
import { eventsOf } from "./outputs.ts";

export const PICTURE = "compose/demo/timelines.svg";

const DRAWN = ["sent", "handled", "rejected", "deferred", "not acked"];

/** Plays the three samples on this broker. */
export async function runsOn(broker: Broker): Promise<Runs> {
  const runs = {} as Runs;
  for (const sample of SAMPLES) {
    const all = await eventsOf(broker, sample);
    const events = all.filter(({ kind }) => DRAWN.includes(kind));
    const start = Math.min(...events.map(({ at }) => at));
    runs[sample] = events.map((event) => ({ ...event, at: event.at - start }));
  }
  return runs;
}

/** The picture, drawn anew. It keeps its own times if `now` has its story. */
export function redrawn(picture: string, now: Runs): string {
  const [, metadata] = picture.match(/<metadata>(.*)<\/metadata>/) ?? [];
  const then: Runs = metadata ? JSON.parse(metadata) : now;
  const isSame = SAMPLES.every((s) => storyOf(then[s]) === storyOf(now[s]));
  return draw(isSame ? then : now);
}

/** What is the same in every run: each greeting's fate, and any overtaking. */
function storyOf(events: Event[]): string {
  const fates = Array.from(
    { length: COUNT },
    (_, i) => events.filter((e) => e.number === i + 1).map(({ kind }) => kind),
  );
  const order = events.filter(({ kind }) => kind !== "sent")
    .toSorted((a, b) => a.at - b.at).map(({ number }) => number);
  const isInOrder = `${order}` === `${order.toSorted()}`;
  return JSON.stringify({ fates, isInOrder });
}
