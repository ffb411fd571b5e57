// SPDX-License-Identifier: MIT

// Brings the brokers up, runs every check and test, and counts the results.

import { existsSync, globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ensure } from "../brokers/ensure.ts";
import { discardAllIn } from "../brokers/instance.ts";
import { BROKERS } from "../brokers/kinds.ts";
import { choose } from "../choose.ts";
import { ROOT } from "../paths.ts";
import { resultsIn } from "./junit.ts";

choose("test", []);
// Without a broker we carry on, so that its tests fail and are counted.
await Promise.all(BROKERS.map(ensure));

let passed = 0;
const failures: string[] = [];
const scratch = await Deno.makeTempDir();

// Ctrl-C ends the step that is running. We stay to clear up after it.
const stop = new AbortController();
Deno.addSignalListener("SIGINT", () => stop.abort());
Deno.addSignalListener("SIGTERM", () => stop.abort());

// The harness is typed. The bodies of the broker tests are not.
const sources = globSync("**/*.ts", { cwd: ROOT })
  .filter((file) => !/_test\.ts$/.test(file));

await check("fmt", "--check");
await check("lint");
await check("check", "--quiet", ...sources);
await test("--doc");
const onBrokers = globSync("{lib/service,compose}/tests/**/*_test.ts", {
  cwd: ROOT,
});
await test("-A", "--no-check", "--parallel", ...onBrokers.sort());

await discardAllIn(scratch);
await Deno.remove(scratch, { recursive: true });
for (const name of failures) console.log(`FAILED ${name}`);
console.log(`${passed} passed, ${failures.length} failed`);
Deno.exit(failures.length > 0 || stop.signal.aborted ? 1 : 0);

async function deno(...args: string[]): Promise<boolean> {
  if (stop.signal.aborted) return false;
  console.log(`\ndeno ${args.join(" ")}`);
  const { success } = await new Deno.Command(Deno.execPath(), {
    args,
    cwd: ROOT,
    env: { TMPDIR: scratch, DENO_JOBS: "4" }, // The broker tests mostly wait.
    signal: stop.signal,
  }).spawn().status;
  return success;
}

async function check(...args: string[]): Promise<void> {
  if (!await deno(...args)) failures.push(`deno ${args[0]}`);
}

async function test(...args: string[]): Promise<void> {
  const report = join(scratch, `${crypto.randomUUID()}.xml`);
  const success = await deno("test", `--junit-path=${report}`, ...args);
  const results = resultsIn(
    existsSync(report) ? readFileSync(report, "utf8") : "",
  );
  passed += results.passed;
  failures.push(...results.failed);
  if (!success && results.failed.length === 0) {
    failures.push(`deno test ${args[0]}, outside any one test`);
  }
}
