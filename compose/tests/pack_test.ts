// SPDX-License-Identifier: MIT

// The tarball has the pages, but not the samples or the sources that they name.

import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { assert, assertEquals } from "@std/assert";
import { execute } from "../brokers/processes.ts";
import { Script } from "../demo/script.ts";
import { read } from "../tools/docs/blocks.ts";
import { PICTURE } from "../tools/docs/picture.ts";

Deno.test("the tarball's pages have no broken picture or link", async () => {
  await using stack = new AsyncDisposableStack();
  const scratch = await Deno.makeTempDir();
  stack.defer(() => Deno.remove(scratch, { recursive: true }));
  const pack = Script.task("pack", ["--output", join(scratch, "pump.tgz")]);
  assertEquals(await pack.exited, 0, pack.output);
  await execute(["tar", "-xzf", "pump.tgz"], { cwd: scratch });
  const cwd = join(scratch, "package");
  const packed = (file) => readFileSync(join(cwd, file), "utf8");

  for (const file of globSync("**/*.md", { cwd })) {
    for (const [, path] of packed(file).matchAll(/\]\((?!https:)([^)#]+)/g)) {
      assert(existsSync(join(cwd, dirname(file), path)), `${file}: ${path}`);
    }
  }
  assertEquals(packed("timelines.svg"), read(PICTURE));
  const front = packed("README.md");
  assert(front.includes("](timelines.svg)"));
  assert(front.includes("[a package](lib/service/README.md)"));
  assert(front.includes("\nkafka/defer/receive.ts:"));
});
