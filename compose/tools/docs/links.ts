// SPDX-License-Identifier: MIT

// Makes the pages whole in a folder that holds only a part of the project.

import {
  cpSync,
  existsSync,
  globSync,
  readFileSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import { ROOT } from "../../paths.ts";

/** A picture or a link to one of our files: its "!", its words and its path. */
const LINK = /(!?)\[([^\]]*)\]\((?!https:)([^)#]+)[^)]*\)/g;

/** Puts each picture beside its page. A link to a missing file becomes text. */
export function mendLinks(folder: string): void {
  for (const file of globSync("**/*.md", { cwd: folder })) {
    const page = readFileSync(join(folder, file), "utf8");
    const mended = page.replace(LINK, (link, isPicture, words, path) => {
      const target = join(dirname(file), path);
      if (existsSync(join(folder, target))) return link;
      if (!isPicture) return words;
      cpSync(join(ROOT, target), join(folder, dirname(file), basename(path)));
      return `![${words}](${basename(path)})`;
    });
    writeFileSync(join(folder, file), mended);
  }
}
