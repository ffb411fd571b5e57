// SPDX-License-Identifier: MIT

// What makes a sample a well-behaved command: a log, Ctrl-C and exit codes.

import { ConsoleHandler, Logger } from "@std/log";
import type { Log } from "../service/pump.ts";
import { UnreachableError } from "../service/transport/session.ts";
import { errorText, plainLog, plainText } from "../service/report.ts";
import { FLAGS, helpText, parseFlags, UsageError } from "./flags.ts";

const ENVIRONMENT = `Environment:
  KAFKA_BROKERS   for the Kafka samples (localhost:9092)
  RABBITMQ_URL    for the RabbitMQ samples (amqp://localhost:5672, as guest)`;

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

/** This script's flags: the ones in `defaults`, and no others. */
export function readFlags<T extends object>(defaults: T, known = FLAGS): T {
  try {
    const flags = parseFlags(Deno.args, defaults, known);
    if (flags !== "help") return flags;
    console.log(`${helpText(defaults, known)}\n\n${ENVIRONMENT}`);
    Deno.exit(0);
  } catch (error) {
    fail(error);
  }
}

/** Runs `main` with a signal that Ctrl-C aborts. An error becomes one line. */
export async function run(
  main: (signal: AbortSignal) => Promise<unknown>,
): Promise<never> {
  const stop = new AbortController();
  let stoppedAt = Infinity;
  for (const name of ["SIGINT", "SIGTERM"] as const) {
    Deno.addSignalListener(name, () => {
      // Under `deno task` one Ctrl-C arrives twice. A later one means "now".
      if (Date.now() - stoppedAt > 1000) Deno.exit(130);
      stoppedAt = Math.min(stoppedAt, Date.now());
      stop.abort();
    });
  }
  await main(stop.signal).catch(fail);
  Deno.exit();
}

export function fail(error: unknown): never {
  const away = error instanceof UnreachableError;
  const hint = away ? ". To start one here: deno task up" : "";
  console.error(stamped(plainText(errorText(error)) + hint));
  Deno.exit(error instanceof UsageError ? 2 : 1);
}
