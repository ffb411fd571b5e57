// SPDX-License-Identifier: MIT

// The pump beside what a user would pick instead. Each figure is a ratio from
// this one run: the median of its rounds, with the lowest and the highest.

import { execFileSync } from "node:child_process";
import { cpus, totalmem } from "node:os";
import { ensure } from "../brokers/ensure.ts";
import { BROKERS } from "../brokers/kinds.ts";
import { choose } from "../choose.ts";
import { type Figure, median } from "./bench/figures.ts";
import { ROWS } from "./bench/rows.ts";

const names = Object.keys(ROWS);
const chosen = choose("bench", [...BROKERS, ...names]);
const rows = names.filter((name) =>
  chosen.length === 0 ||
  chosen.includes(name) || chosen.includes(name.split(":")[0])
);
for (const broker of BROKERS) {
  const needed = rows.some((name) => name.startsWith(broker));
  if (needed && !await ensure(broker)) Deno.exit(1);
}

const node = execFileSync("node", ["--version"]).toString().trim();
const memory = Math.round(totalmem() / 2 ** 30);
console.log(
  `\n${cpus().length} × ${cpus()[0].model}, ${memory} GiB, ` +
    `Deno ${Deno.version.deno}, Node ${node}\n`,
);
for (const name of rows) {
  for (const figure of await ROWS[name]()) report(name, figure);
}

function report(
  name: string,
  { what, rounds, least, most, note }: Figure,
): void {
  const typical = median(rounds);
  const met = typical >= (least ?? -Infinity) && typical <= (most ?? Infinity);
  const [low, high] = [Math.min(...rounds), Math.max(...rounds)];
  const spread = rounds.length > 1
    ? ` (${low.toFixed(2)} to ${high.toFixed(2)})`
    : "";
  const target = least === undefined ? `at most ${most}` : `at least ${least}`;
  const title = `${met ? "met   " : "MISSED"} ${name.padEnd(22)}${what}`;
  const figure = `${typical.toFixed(2)}${spread}, ${target}`;
  console.log(`${title}: ${figure}${note ? `; ${note}` : ""}`);
}
