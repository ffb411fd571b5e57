// SPDX-License-Identifier: MIT

// Draws the three samples' timelines as one SVG. It is narrow, for a phone. It
// has a background of its own, for a dark page. Shapes say all that colours do.

import { COUNT, type Event, type Sample, SAMPLES } from "../../demo/story.ts";

/** What happened in each sample. Times are in ms since its first event. */
export type Runs = Record<Sample, Event[]>;

const CAPTIONS: Record<Sample, [name: string, moral: string]> = {
  "reject": ["Reject", "it leaves, and the rest go on"],
  "defer": ["Defer", "it returns later, and the rest overtake"],
  "dont-ack": ["Don’t ack", "it comes again, and the rest wait"],
};

const [PAPER, INK, GREY, FAINT] = ["#ffffff", "#1f2328", "#59636e", "#dde1e6"];
const [GOOD, BAD] = ["#0b4f9e", "#c2410c"];

const WIDTH = 380;
const ZOOM = 1.25; // On a page that is wide enough.
const MARGIN = 14;
const [FIRST_X, LAST_X] = [54, 358]; // The ends of the time axis.
const ROW = 17;
const PANEL = 38 + COUNT * ROW;
const AXIS_Y = SAMPLES.length * PANEL + 18;
const HEIGHT = AXIS_Y + 43;

type Scale = (ms: number) => number;

/** The SVG also holds `runs`, unseen, for checking against a later run. */
export function draw(runs: Runs): string {
  const times = Object.values(runs).flat().map(({ at }) => at);
  const seconds = Math.ceil(Math.max(...times) / 1000);
  const xOf: Scale = (ms) =>
    Math.round(FIRST_X + (LAST_X - FIRST_X) * ms / 1000 / seconds);
  const ticks = Array.from({ length: seconds + 1 }, (_, s) => xOf(s * 1000));

  return [
    "<!-- deno-fmt-ignore-file -->",
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${HEIGHT}"`,
    `  width="${WIDTH * ZOOM}" height="${HEIGHT * ZOOM}" role="img"`,
    '  font-family="Helvetica, Arial, sans-serif" font-size="14">',
    "<title>Seven messages under reject, defer and don’t-ack</title>",
    `<metadata>${JSON.stringify(runs)}</metadata>`,
    `<rect x="1" y="1" width="${WIDTH - 2}" height="${HEIGHT - 2}" rx="8"`,
    `  fill="${PAPER}" stroke="${FAINT}"/>`,
    ...SAMPLES.flatMap((sample, i) =>
      panel(sample, runs[sample], i * PANEL, ticks, xOf)
    ),
    ...ticks.map((x, s) => text(x - 9, AXIS_Y, `${s} s`, GREY)),
    ...legend(AXIS_Y + 22),
    "</svg>\n",
  ].join("\n");
}

function panel(
  sample: Sample,
  events: Event[],
  top: number,
  ticks: number[],
  xOf: Scale,
): string[] {
  const [name, moral] = CAPTIONS[sample];
  const caption = `<tspan font-size="17" font-weight="bold">${name}:</tspan>`;
  const shapes = [
    text(MARGIN, top + 27, `${caption} ${moral}`),
    ...ticks.map((x) => stroke(`M${x} ${top + 37}V${top + PANEL}`, FAINT, 1)),
  ];
  for (let number = 1; number <= COUNT; number++) {
    const y = top + 29 + number * ROW;
    const own = events.filter((event) => event.number === number);
    shapes.push(text(MARGIN, y + 5, `#${number}`, GREY), ...row(own, y, xOf));
  }
  return shapes;
}

/** One message: a mark for each attempt, and what it did between them. */
function row(events: Event[], y: number, xOf: Scale): string[] {
  const [lines, marks]: string[][] = [[], []];
  events.forEach(({ kind, at }, i) => {
    const [x, nextX] = [xOf(at), xOf(events[i + 1]?.at ?? at)];
    if (kind === "sent") lines.push(waiting(x, nextX, y));
    else marks.push(kind === "handled" ? handled(x, y) : failed(x, y));
    if (kind === "rejected") lines.push(...toDlq(x, y));
    if (kind === "deferred") lines.push(hop(x, nextX, y));
    if (kind === "not acked") lines.push(blocking(x, nextX, y));
  });
  return [...lines, ...marks].filter(Boolean);
}

function legend(y: number): string[] {
  return [
    handled(MARGIN + 6, y),
    text(MARGIN + 17, y + 5, "handled"),
    failed(112, y),
    text(123, y + 5, "handler throws"),
    waiting(240, 262, y),
    text(269, y + 5, "waiting in line"),
  ];
}

function handled(x: number, y: number): string {
  return `<circle cx="${x}" cy="${y}" r="5.5" fill="${GOOD}"/>`;
}

/** A cross, with a rim that parts it from the lines that it lies on. */
function failed(x: number, y: number): string {
  const cross = `M${x - 5} ${y - 5}l10 10m0 -10l-10 10`;
  return stroke(cross, PAPER, 7) + stroke(cross, BAD, 3);
}

function waiting(from: number, to: number, y: number): string {
  if (to - from < 6) return ""; // The next mark would cover it.
  return stroke(`M${from} ${y}H${to}`, GREY, 2.5, ' stroke-dasharray="0.1 5"');
}

function hop(from: number, to: number, y: number): string {
  return stroke(
    `M${from} ${y}Q${(from + to) / 2} ${y - 16} ${to} ${y}`,
    BAD,
    2,
  );
}

function blocking(from: number, to: number, y: number): string {
  return stroke(`M${from} ${y}H${to}`, BAD, 5);
}

function toDlq(x: number, y: number): string[] {
  const arrow = `M${x} ${y}h44m-6 -4l6 4l-6 4`;
  return [stroke(arrow, BAD, 2), text(x + 50, y + 5, "dead-letter queue")];
}

function stroke(
  path: string,
  colour: string,
  width: number,
  more = "",
): string {
  return `<path d="${path}" fill="none" stroke="${colour}" stroke-width="${width}" stroke-linecap="round"${more}/>`;
}

function text(x: number, y: number, words: string, colour = INK): string {
  return `<text x="${x}" y="${y}" fill="${colour}">${words}</text>`;
}
