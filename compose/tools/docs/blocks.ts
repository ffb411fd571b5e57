// SPDX-License-Identifier: MIT

// Keeps the READMEs true. A comment above a fenced block says what it holds:
//   <!-- excerpt: lib/pump.ts -->                  the file
//   <!-- excerpt: lib/pump.ts | first | last -->   from one line to another
//   <!-- output: kafka:defer:receive -->           what a real run prints

import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../../paths.ts";
import { outputOf } from "./outputs.ts";

const BLOCK = /(<!-- (excerpt|output): (.+) -->\n+```.*\n)([^]*?)(```)/g;

export const read = (file: string): string =>
  readFileSync(join(ROOT, file), "utf8");

export const readmes = (): string[] =>
  globSync("**/README.md", { cwd: ROOT }).sort();

/** The page, with each block that is no longer true written anew. */
export async function refreshed(page: string): Promise<string> {
  const blocks: string[] = [];
  for (const [, head, kind, source, body, tail] of page.matchAll(BLOCK)) {
    const now = kind === "excerpt" ? excerpt(source) : await outputOf(source);
    const same = kind === "output" && gist(body) === gist(now);
    blocks.push(head + (same ? body : `${now}\n`) + tail);
  }
  return page.replace(BLOCK, () => blocks.shift()!);
}

/** `first` and `last` are how the two lines begin, with their indent or not. */
function excerpt(source: string): string {
  const [file, first, last] = source.split(" | ");
  const lines = read(file).replace(/^.*SPDX.*\n+/, "").trimEnd().split("\n");
  if (!first) return lines.join("\n");
  const from = lines.findIndex((line) => line.trimStart().startsWith(first));
  const [indent] = lines[from]?.match(/^ */) ?? [];
  const to = lines.findIndex((l, i) =>
    i >= from && l.startsWith(indent + last)
  );
  if (from < 0 || to < 0) throw new Error(`no such lines: ${source}`);
  return lines.slice(from, to + 1).map((l) => l.slice(indent!.length)).join(
    "\n",
  );
}

/** What is the same in every run: each greeting's lines, less times and ids. */
export function gist(output: string): string {
  const greetings: string[][] = [];
  let number = 0;
  for (const line of output.trimEnd().split("\n")) {
    number = Number(line.match(/Hello #(\d+)/)?.[1] ?? number);
    (greetings[number] ??= []).push(
      line
        .replace(/(\d{4}-\d\d-\d\dT)?\d\d:\d\d:\d\d\.\d{3}|took \d+/g, "TIME")
        .replace(/[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/g, "ID")
        // In a timeline, lengths are times too.
        .replace(/^( +\d+s)+$|[ ·]+(?=[●RDN])|(?<=[~=])[~=]+/g, ""),
    );
  }
  return greetings.flat().join("\n");
}
