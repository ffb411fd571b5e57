// SPDX-License-Identifier: MIT

// Brings the brokers up, runs every check and test, and counts the results.

import { existsSync, globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ensure } from "../brokers/ensure.ts";
import { discardAllIn } from "../brokers/instance.ts";
import { BROKERS } from "../brokers/kinds.ts";
import { choose } from "../choose.ts";
import { ROOT } from "../paths.ts";

choose("test", []);
// Without a broker we carry on, so that its tests fail and are counted.
await Promise.all(BROKERS.map(ensure));

let [passed, failed] = [0, 0];
const scratch = await Deno.makeTempDir();

// Ctrl-C ends the step that is running. We stay to clear up after it.
const stop = new AbortController();
Deno.addSignalListener("SIGINT", () => stop.abort());
Deno.addSignalListener("SIGTERM", () => stop.abort());

// The harness is typed. The bodies of the broker tests are not.
const sources = globSync("**/*.ts", { cwd: ROOT })
  .filter((file) => !/_test\.ts$/.test(file));

for (const check of [["fmt", "--check"], ["lint"]]) await deno(...check);
await deno("check", "--quiet", ...sources);
await test("--doc");
const onBrokers = globSync("{lib/service,compose}/tests/*_test.ts", {
  cwd: ROOT,
});
await test("-A", "--no-check", "--parallel", ...onBrokers.sort());

await discardAllIn(scratch);
await Deno.remove(scratch, { recursive: true });
console.log(`${passed} passed, ${failed} failed`);
Deno.exit(failed > 0 || stop.signal.aborted ? 1 : 0);

/** A command that fails counts as one failure. */
async function deno(...args: string[]): Promise<boolean> {
  if (stop.signal.aborted) return false;
  console.log(`\ndeno ${args.join(" ")}`);
  const { success } = await new Deno.Command(Deno.execPath(), {
    args,
    cwd: ROOT,
    env: { TMPDIR: scratch, DENO_JOBS: "4" }, // The broker tests mostly wait.
    signal: stop.signal,
  }).spawn().status;
  if (!success) failed++;
  return success;
}

async function test(...args: string[]): Promise<void> {
  const report = join(scratch, `${passed + failed}.xml`);
  const success = await deno("test", `--junit-path=${report}`, ...args);
  const xml = existsSync(report) ? readFileSync(report, "utf8") : "";
  const count = (tag: RegExp): number => xml.match(tag)?.length ?? 0;
  const bad = count(/<(failure|error|skipped)\b/g);
  passed += count(/<testcase\b/g) - bad;
  failed += success ? bad : Math.max(0, bad - 1);
}
