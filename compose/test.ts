// SPDX-License-Identifier: MIT

// Brings the brokers up, runs every check and test, and counts the results.

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ensure } from "./brokers/ensure.ts";
import { BROKERS } from "./brokers/instance.ts";
import { choose } from "./choose.ts";
import { ROOT } from "./paths.ts";

choose("test", []);
// Without a broker we carry on, so that its tests fail and are counted.
await Promise.all(BROKERS.map(ensure));

let [passed, failed] = [0, 0];
const reports = await Deno.makeTempDir();

const sources = [...Deno.readDirSync(join(ROOT, "compose"))]
  .filter(({ name, isFile }) =>
    isFile ? name.endsWith(".ts") : name !== "tests"
  )
  .map(({ name }) => `compose/${name}`);

for (const check of [["fmt", "--check"], ["lint"]]) await deno(...check);
await deno("check", "--quiet", "lib", "kafka", "rabbitmq", ...sources);
await test("--doc");
await test("-A", "--no-check", "--parallel", "compose/tests");

await Deno.remove(reports, { recursive: true });
console.log(`${passed} passed, ${failed} failed`);
Deno.exit(failed > 0 ? 1 : 0);

/** A command that fails counts as one failure. */
async function deno(...args: string[]): Promise<boolean> {
  console.log(`\ndeno ${args.join(" ")}`);
  const { success } = await new Deno.Command(Deno.execPath(), {
    args,
    cwd: ROOT,
    env: { DENO_JOBS: "4" }, // The broker tests mostly wait.
  }).spawn().status;
  if (!success) failed++;
  return success;
}

async function test(...args: string[]): Promise<void> {
  const report = join(reports, `${passed + failed}.xml`);
  const success = await deno("test", `--junit-path=${report}`, ...args);
  const xml = existsSync(report) ? readFileSync(report, "utf8") : "";
  const count = (tag: RegExp): number => xml.match(tag)?.length ?? 0;
  const bad = count(/<(failure|error|skipped)\b/g);
  passed += count(/<testcase\b/g) - bad;
  failed += success ? bad : Math.max(0, bad - 1);
}
