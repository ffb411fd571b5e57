// SPDX-License-Identifier: MIT

// Installs the tarball and the peers in a Node project, as a service would, and
// puts the measuring loop beside them.

import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { stripTypeScriptTypes } from "node:module";
import { join } from "node:path";
import { execute } from "../../brokers/processes.ts";
import { ROOT } from "../../paths.ts";

const PEER = /"npm:(([\w-]+)@[\d.]+)"/g;
let installed: Promise<string> | undefined;

/** Resolves with the project's folder, which holds `loop.js`. */
export function nodeProject(): Promise<string> {
  return installed ??= install();
}

async function install(): Promise<string> {
  const cwd = await Deno.makeTempDir();
  addEventListener("unload", () => rmSync(cwd, { recursive: true }));
  const peers: string[] = [];
  for (const name of ["loop", "clients"]) {
    const source = readFileSync(new URL(`${name}.ts`, import.meta.url), "utf8");
    peers.push(...[...source.matchAll(PEER)].map(([, peer]) => peer));
    const code = stripTypeScriptTypes(source)
      .replace(PEER, '"$2"')
      .replace('"./clients.ts"', '"./clients.js"');
    writeFileSync(join(cwd, `${name}.js`), code);
  }
  writeFileSync(join(cwd, "package.json"), '{ "type": "module" }');
  const tarball = join(cwd, "pump.tgz");
  await execute([Deno.execPath(), "task", "pack", "--output", tarball], {
    cwd: ROOT,
  });
  await execute(["npm", "install", tarball, ...peers], { cwd });
  return cwd;
}
