// SPDX-License-Identifier: MIT

// Rewrites every README's excerpts and output, and redraws the picture.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { ensure } from "../brokers/ensure.ts";
import { BROKERS } from "../brokers/kinds.ts";
import { choose } from "../choose.ts";
import { read, readmes, refreshed } from "./docs/blocks.ts";
import { PICTURE, redrawn, runsOn } from "./docs/picture.ts";
import { ROOT } from "../paths.ts";

choose("docs", []);
for (const broker of BROKERS) if (!await ensure(broker)) Deno.exit(1);

for (const file of readmes()) {
  const page = read(file);
  rewrite(file, page, await refreshed(page));
}

const picture = existsSync(join(ROOT, PICTURE)) ? read(PICTURE) : "";
rewrite(PICTURE, picture, redrawn(picture, await runsOn("rabbitmq")));

function rewrite(file: string, old: string, now: string): void {
  if (now === old) return;
  Deno.writeTextFileSync(join(ROOT, file), now);
  console.log(`rewrote ${file}`);
}
