// SPDX-License-Identifier: MIT

// Does to a copy of the project what a page tells its reader to do.

import { join } from "node:path";
import { Script } from "../demo/script.ts";
import { copyProject, type Place } from "../harness/place.ts";

export type Edit = [from: string, to: string];

/** A copy of the project in which each edit is made once in a sample. */
export async function edited(
  place: Place,
  sample: string,
  ...edits: Edit[]
): Promise<string> {
  const root = await place.folder();
  copyProject(root);
  const files = ["receive.ts", "send.ts"]
    .map((name) => join(root, place.transport, sample, name));
  edit(files, edits);
  return root;
}

/** Makes each edit once, in the first file that has its lines at any indent. */
export function edit(files: string[], edits: Edit[]): void {
  for (const [from, to] of edits) {
    const lines = new RegExp(from.split("\n").map(RegExp.escape).join("\n *"));
    const file = files.find((f) => lines.test(Deno.readTextFileSync(f)));
    const parts = file ? Deno.readTextFileSync(file).split(lines) : [];
    if (parts.length !== 2) {
      throw new Error(`${files[0]} must have, once: ${from}`);
    }
    Deno.writeTextFileSync(file!, parts.join(to));
  }
}

/** The fenced blocks of one language that are under a heading. */
export function blocksIn(
  page: string,
  heading: string,
  language: string,
): string[] {
  const [section] = page.split(`## ${heading}\n`)[1].split("\n## ");
  const blocks = section.matchAll(/```(\w+)\n([^]*?)\n```/g);
  return [...blocks].filter((b) => b[1] === language).map((b) => b[2]);
}

/** Each diff under a heading, as its hunks. Blank lines part those. */
export function diffsIn(page: string, heading: string): Edit[][] {
  return blocksIn(page, heading, "diff").map((diff) =>
    diff.split("\n\n").map((hunk) => {
      const without = (sign: string): string =>
        hunk.split("\n").filter((line) => line[0] !== sign)
          .map((line) => line.slice(1).trim()).join("\n");
      return [without("+"), without("-")];
    })
  );
}

/** Each `deno` command under a heading, ready to start on this place's topic. */
export function commandsIn(
  page: string,
  heading: string,
  place: Place,
  cwd: string,
): (() => Script)[] {
  const lines = blocksIn(page, heading, "sh").flatMap((b) => b.split("\n"));
  const [, topic] = lines.join(" ").match(/--topic (\S+)/)!;
  return lines.map((line) => () => {
    const [_deno, subcommand, ...args] = line
      .replace("kafka", place.transport).replace(topic, place.topic).split(" ");
    const script = new Script([subcommand, "--quiet", ...args], { cwd });
    return place.stack.use(script);
  });
}

/** Runs them side by side, and lets each one end before any failure is thrown. */
export async function together<T>(runs: Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(runs);
  return await Promise.all(runs);
}
