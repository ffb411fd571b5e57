// SPDX-License-Identifier: MIT

// Builds the npm tarball. `deno pack` does the compiling, and this adds what it
// leaves out: the command, exact versions, types for older resolvers, and the
// pages' pictures.

import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import config from "../../deno.json" with { type: "json" };
import { UsageError } from "../../lib/service/command/address.ts";
import { readArguments, trimmed } from "../../lib/service/command/flags.ts";
import { run } from "../../lib/service/command/run.ts";
import { execute } from "../brokers/processes.ts";
import { ROOT } from "../paths.ts";
import { mendLinks } from "./docs/links.ts";

const USAGE = "deno task pack --output FILE";
const COMMAND = "lib/service/command/main";
/** We reach inside these, so even a patch release could break us. */
const EXACT = ["amqplib", "kafkajs"] as const;

await run(async () => {
  const { flags, words } = readArguments<{ output?: string; help?: boolean }>(
    Deno.args,
    {
      output: { usage: "--output FILE", meaning: "the tarball", read: trimmed },
      help: { usage: "--help", meaning: "show this" },
    },
  );
  if (flags.help) return console.log(USAGE);
  if (words.length > 0) throw new UsageError(`use: ${USAGE}`);
  // A task runs at the project's root, wherever it was typed.
  const output = resolve(
    Deno.env.get("INIT_CWD") ?? "",
    flags.output ?? "pump.tgz",
  );
  const scratch = await Deno.makeTempDir();
  try {
    await compile(scratch);
    complete(join(scratch, "package"));
    mendLinks(join(scratch, "package"));
    await execute(["tar", "-czf", "done.tgz", "package"], { cwd: scratch });
    cpSync(join(scratch, "done.tgz"), output);
  } finally {
    await Deno.remove(scratch, { recursive: true });
  }
  console.log(output);
});

/** Leaves the compiled files in `<scratch>/package`. */
async function compile(scratch: string): Promise<void> {
  const cwd = join(scratch, "source");
  for (const name of ["lib", "LICENSE", "README.md"]) {
    cpSync(join(ROOT, name), join(cwd, name), { recursive: true });
  }
  // It compiles only what is exported.
  const exports = { ...config.exports, "./command": `./${COMMAND}.ts` };
  writeFileSync(
    join(cwd, "deno.json"),
    JSON.stringify({ ...config, exports, links: [] }),
  );
  await execute([
    Deno.execPath(),
    "pack",
    "--allow-dirty",
    "--output",
    "../raw.tgz",
  ], { cwd });
  await execute(["tar", "-xzf", "raw.tgz"], { cwd: scratch });
}

function complete(folder: string): void {
  const file = join(folder, "package.json");
  const manifest = JSON.parse(readFileSync(file, "utf8"));
  delete manifest.exports["./command"];
  manifest.bin = { "pump-dlq": `${COMMAND}.js` };
  manifest.engines = { node: ">=20" };
  for (const name of EXACT) {
    manifest.dependencies[name] = config.imports[name].split("@").at(-1);
  }
  // `moduleResolution: node10` ignores `exports`, and reads this.
  const subpaths = Object.keys(config.exports).filter((path) => path !== ".")
    .map((path) => [path.slice(2), [manifest.exports[path].types]]);
  manifest.typesVersions = { "*": Object.fromEntries(subpaths) };
  writeFileSync(file, `${JSON.stringify(manifest, null, 2)}\n`);

  const command = join(folder, `${COMMAND}.js`);
  writeFileSync(
    command,
    `#!/usr/bin/env node\n${readFileSync(command, "utf8")}`,
  );
}
