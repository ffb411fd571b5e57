// SPDX-License-Identifier: MIT

// Keeps the READMEs true. A comment above a fenced block says what it holds:
//   <!-- excerpt: lib/pump.ts -->                  the file
//   <!-- excerpt: lib/pump.ts | first | last -->   from one line to another
//   <!-- output: kafka:defer:receive -->           what a real run prints
//   <!-- files: kafka/defer -->                    its scripts, and what they import
//   <!-- picture -->                               a drawing, which stays as it is

import { globSync, readFileSync } from "node:fs";
import { join, posix } from "node:path";
import { numberIn } from "../../demo/story.ts";
import { ROOT } from "../../paths.ts";
import { outputOf } from "./outputs.ts";

const BLOCK = /(<!-- (excerpt|files|output): (.+) -->\n+```.*\n)([^]*?)(```)/g;

const WRITERS: Record<string, (source: string) => string | Promise<string>> = {
  excerpt,
  files: filesToCopy,
  output: outputOf,
};

export const read = (file: string): string =>
  readFileSync(join(ROOT, file), "utf8");

export const readmes = (): string[] =>
  globSync("**/*.md", { cwd: ROOT }).sort();

/** The page, with each block that is no longer true written anew. */
export async function refreshed(page: string): Promise<string> {
  const blocks: string[] = [];
  for (const [, head, kind, source, body, tail] of page.matchAll(BLOCK)) {
    const now = await WRITERS[kind](source);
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

/** These files, and every file of the project that they import. */
export function withImports(...files: string[]): string[] {
  const found = new Set(files);
  for (const file of found) {
    for (
      const [, path] of read(file).matchAll(
        /^(?:import|export|\}).*"(\.[^"]+\.ts)";/gm,
      )
    ) {
      found.add(posix.join(posix.dirname(file), path));
    }
  }
  return [...found];
}

function filesToCopy(sample: string): string {
  const scripts = ["receive", "send", "dlq"].map((s) => `${sample}/${s}.ts`);
  return withImports(...scripts).join("\n");
}

/** What is the same in every run: each greeting's lines, less times and ids. */
export function gist(output: string): string {
  const greetings: string[][] = [];
  let number = 0;
  for (const line of output.trimEnd().split("\n")) {
    number = numberIn(line) ?? number;
    (greetings[number] ??= []).push(
      line
        .replace(
          /(\d{4}-\d\d-\d\dT)?\d\d:\d\d:\d\d\.\d{3}|took \d+|\b\d{13}\b/g,
          "TIME",
        )
        .replace(/([\da-f]{8}(-[\da-f]{4}){3})?-[\da-f]{12}/g, "ID"),
    );
  }
  return greetings.flat().join("\n");
}
