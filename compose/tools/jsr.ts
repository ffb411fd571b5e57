// SPDX-License-Identifier: MIT

// The first step of every set-up task, so it imports nothing from JSR. Where
// JSR doesn't answer, it puts the adapters in ./std where deno.json links them.

import { copyFileSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import config from "../../deno.json" with { type: "json" };
import { CACHE, ROOT } from "../paths.ts";

const linked = join(CACHE, "std");
const packages = Object.entries(config.imports)
  .filter(([, specifier]) => specifier.startsWith("jsr:"));

const { success } = await new Deno.Command(Deno.execPath(), {
  args: ["cache", "--no-config", "--no-lock", ...packages.map(([, s]) => s)],
  signal: AbortSignal.timeout(30_000),
}).output();

if (success) rmSync(linked, { recursive: true, force: true });
else {
  console.log("JSR doesn't answer, so thin adapters stand in for @std");
  for (const [name, specifier] of packages) {
    const short = name.split("/")[1];
    const folder = join(linked, short);
    const version = specifier.split("@").at(-1);
    mkdirSync(folder, { recursive: true });
    copyFileSync(
      join(ROOT, "compose/tools/std", `${short}.ts`),
      `${folder}/mod.ts`,
    );
    writeFileSync(
      join(folder, "deno.json"),
      JSON.stringify({ name, version, exports: "./mod.ts" }),
    );
  }
}
