// SPDX-License-Identifier: MIT

// What makes a well-behaved command: a log, Ctrl-C and exit codes.

import process from "node:process";
import { errorText, type Log, plainText } from "../report.ts";
import { UsageError } from "./address.ts";

function stamped(line: string): string {
  const now = new Date();
  const ms = String(now.getMilliseconds()).padStart(3, "0");
  return `${now.toTimeString().slice(0, 8)}.${ms} ${plainText(line)}`;
}

export function logTo(write: (line: string) => void): Log {
  const log = (line: string): void => write(stamped(line));
  return { info: log, warn: log, error: log };
}

/** Runs `main` with a signal that Ctrl-C aborts. An error becomes one line. */
export async function run(
  main: (signal: AbortSignal) => Promise<unknown>,
): Promise<never> {
  const stop = new AbortController();
  let stoppedAt = Infinity;
  function interrupt(): void {
    // Under `deno task` one Ctrl-C arrives twice. A later one means "now".
    if (Date.now() - stoppedAt > 1000) process.exit(130);
    stoppedAt = Math.min(stoppedAt, Date.now());
    stop.abort(new Error("interrupted"));
  }
  process.on("SIGINT", interrupt).on("SIGTERM", interrupt);
  // As from a dropped SSH session. Nobody is there to ask for "now".
  process.on("SIGHUP", () => stop.abort(new Error("interrupted")));

  // As when `watch` is piped to `head`, which has read enough.
  process.stdout.on("error", (error) => stop.abort(error));
  process.stderr.on("error", () => {}); // The terminal may be gone.

  let exitCode = 0;
  try {
    await main(stop.signal);
  } catch (error) {
    console.error(stamped(errorText(error)));
    exitCode = error instanceof UsageError ? 2 : 1;
  }
  // Exiting would cut off what a pipe has not yet taken.
  await new Promise((flushed) => process.stdout.write("", flushed));
  process.exit(exitCode);
}
