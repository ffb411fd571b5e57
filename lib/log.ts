// SPDX-License-Identifier: MIT

// The only file that knows @std/log, which has left the standard library.

import { ConsoleHandler, Logger } from "@std/log";
import type { Log } from "./pump.ts";
import { plainLog } from "./text.ts";

export function stamped(line: string, at: Date = new Date()): string {
  const ms = String(at.getMilliseconds()).padStart(3, "0");
  return `${at.toTimeString().slice(0, 8)}.${ms} ${line}`;
}

const terminal = new ConsoleHandler("INFO", {
  formatter: ({ msg, datetime }) => stamped(msg, datetime),
  useColors: Deno.stdout.isTerminal() && !Deno.noColor,
});

export const log: Log = plainLog(
  new Logger("samples", "INFO", { handlers: [terminal] }),
);
