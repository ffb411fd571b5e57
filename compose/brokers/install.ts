// SPDX-License-Identifier: MIT

import {
  existsSync,
  mkdirSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { CACHE } from "../paths.ts";
import { execute, lock, onPath, showing } from "./processes.ts";

/** A folder in the cache, filled once. An interrupted download starts again. */
export async function cached(
  name: string,
  what: string,
  fill: (folder: string) => Promise<void>,
): Promise<string> {
  using _ = await lock(join(CACHE, "tools", `${name}.lock`));
  // conda-forge's packages write this path into themselves, so it must be real.
  const folder = join(realpathSync(join(CACHE, "tools")), name);
  const done = `${folder}.done`;
  if (existsSync(done) && existsSync(folder)) return folder;
  rmSync(folder, { recursive: true, force: true });
  await showing(`Downloading ${what}`, fill(folder));
  writeFileSync(done, "");
  return folder;
}

/**
 * Installs from conda-forge. Resolves with undefined if there is no micromamba.
 */
export async function fromConda(spec: string): Promise<string | undefined> {
  const micromamba = onPath("micromamba");
  const name = spec.replace("=", "-");
  if (!micromamba && !existsSync(join(CACHE, "tools", `${name}.done`))) return;
  const home = join(CACHE, "mamba"); // Or it would keep notes in the real one.
  mkdirSync(home, { recursive: true });
  return await cached(name, `${spec} from conda-forge`, (folder) =>
    execute([
      micromamba!,
      "create",
      "--yes",
      "--quiet",
      "--override-channels",
      "--channel=conda-forge",
      `--root-prefix=${home}`,
      `--prefix=${folder}`,
      spec,
    ], { env: { HOME: home } }));
}
