// SPDX-License-Identifier: MIT

// What makes a sample a well-behaved command: flags, Ctrl-C and exit codes.

import { type Flags, helpText, parseFlags, UsageError } from "./flags.ts";
import { stamped } from "./log.ts";
import { errorText } from "./pump.ts";
import { plainText } from "./text.ts";
import { UnreachableError } from "./transport.ts";

export { kafkaAddress, rabbitmqAddress } from "./address.ts";

const ENVIRONMENT = `Environment:
  KAFKA_BROKERS   for the Kafka samples (localhost:9092)
  RABBITMQ_URL    for the RabbitMQ samples (amqp://localhost:5672, as guest)`;

/** This script's flags: the ones in `defaults`, and no others. */
export function readFlags<Name extends keyof Flags>(
  defaults: Pick<Flags, Name>,
): Pick<Flags, Name> {
  try {
    const flags = parseFlags(Deno.args, defaults);
    if (flags !== "help") return flags;
    console.log(`${helpText(defaults)}\n\n${ENVIRONMENT}`);
    Deno.exit(0);
  } catch (error) {
    fail(error);
  }
}

export function sendFlags(
  topic: string,
): Pick<Flags, "topic" | "count" | "interval" | "body"> {
  return readFlags({ topic, count: Infinity, interval: 500, body: undefined });
}

export function dlqFlags(
  topic: string,
): Pick<Flags, "topic" | "replay" | "purge" | "id"> {
  return readFlags({ topic, replay: false, purge: false, id: undefined });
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

function fail(error: unknown): never {
  const hint = error instanceof UnreachableError
    ? ". To start one here: deno task up"
    : "";
  console.error(stamped(plainText(errorText(error)) + hint));
  Deno.exit(error instanceof UsageError ? 2 : 1);
}
