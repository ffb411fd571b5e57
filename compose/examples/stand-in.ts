// SPDX-License-Identifier: MIT

import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

// Your settings.
export const log = console;
export const kafkaBrokers = (): string[] => ["localhost:9092"];
export const rabbitmqUrl = (): string => "amqp://localhost:5672";
export function readFlags<Flags>(defaults: Flags): Flags {
  if (process.argv.length > 2) fail("This takes no flags: edit the script.");
  return defaults;
}

// Your message. If `parse` throws, the message goes to the DLQ.
export type Greeting = { number: number; greeting: string };
export function parse(body: Uint8Array): Greeting {
  const text = new TextDecoder("utf-8", { fatal: true }).decode(body);
  const { number, greeting } = JSON.parse(text) ?? {};
  if (!Number.isInteger(number)) throw new Error("'number' must be an integer");
  if (typeof greeting !== "string") throw new Error("'greeting' must be text");
  return { number, greeting };
}

// What send.ts sends.
export async function* greetings(
  { count, interval }: { count: number; interval: number },
): AsyncGenerator<{ id: string; text: string; body: string }> {
  for (let number = 1; number <= count; number++) {
    const greeting = `Hello #${number}`;
    const body = JSON.stringify({ number, greeting });
    yield { id: crypto.randomUUID(), text: greeting, body };
    await sleep(interval);
  }
}

export function fail(error: unknown): never {
  console.error(error);
  process.exit(1); // What was not acked stays on the broker.
}

// Docker and Kubernetes stop a process with SIGTERM, and Ctrl-C with SIGINT.
let finish = (): Promise<void> => Promise.resolve();
export function onCtrlC(work: () => Promise<void>): void {
  finish = work;
}
for (const signal of ["SIGTERM", "SIGINT"]) {
  process.once(signal, () => finish().finally(() => process.exit(0)));
}
