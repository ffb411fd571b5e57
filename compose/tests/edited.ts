// SPDX-License-Identifier: MIT

import { join } from "node:path";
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
  for (const [from, to] of edits) {
    const file = files.find((f) => Deno.readTextFileSync(f).includes(from));
    const parts = file ? Deno.readTextFileSync(file).split(from) : [];
    if (parts.length !== 2) {
      throw new Error(`${sample} must have, once: ${from}`);
    }
    Deno.writeTextFileSync(file!, parts.join(to));
  }
  return root;
}

/** The hunks of the first diff after a heading. Blank lines part them. */
export function diffIn(page: string, heading: string): Edit[] {
  const [, diff] = page.split(`## ${heading}\n`)[1].match(
    /```diff\n([^]*?)```/,
  )!;
  return diff.trimEnd().split("\n\n").map((hunk) => {
    const without = (sign: string): string =>
      hunk.split("\n").filter((line) => line[0] !== sign)
        .map((line) => line.slice(1).trim()).join("\n");
    return [without("+"), without("-")];
  });
}
