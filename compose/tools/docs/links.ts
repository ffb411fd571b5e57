// SPDX-License-Identifier: MIT

// Makes the pages whole in a folder that holds only a part of the project.

import {
  cpSync,
  existsSync,
  globSync,
  readFileSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { ROOT } from "../../paths.ts";

/** A picture or a link to one of our files: its "!", its words and its path. */
const LINK = /(!?)\[([^\]]*)\]\((?!https:)([^)#]+)[^)]*\)/g;

/** Copies in each picture, and turns a link to a missing file into its words. */
export function mendLinks(folder: string): void {
  for (const file of globSync("**/*.md", { cwd: folder })) {
    const page = readFileSync(join(folder, file), "utf8");
    const mended = page.replace(LINK, (link, isPicture, words, path) => {
      const target = join(dirname(file), path);
      if (isPicture) cpSync(join(ROOT, target), join(folder, target));
      return existsSync(join(folder, target)) ? link : words;
    });
    writeFileSync(join(folder, file), mended);
  }
}
