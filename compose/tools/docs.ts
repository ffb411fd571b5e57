// SPDX-License-Identifier: MIT

// Rewrites the excerpts and the output in every README.

import { join } from "node:path";
import { ensure } from "../brokers/ensure.ts";
import { BROKERS } from "../brokers/kinds.ts";
import { choose } from "../choose.ts";
import { read, readmes, refreshed } from "./docs/blocks.ts";
import { ROOT } from "../paths.ts";

choose("docs", []);
for (const broker of BROKERS) if (!await ensure(broker)) Deno.exit(1);

for (const file of readmes()) {
  const page = await refreshed(read(file));
  if (page === read(file)) continue;
  await Deno.writeTextFile(join(ROOT, file), page);
  console.log(`rewrote ${file}`);
}
