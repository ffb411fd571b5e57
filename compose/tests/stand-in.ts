// SPDX-License-Identifier: MIT

import process from "node:process";

export type Greeting = { number: number; greeting: string };
export const parse = (body: Uint8Array): Greeting =>
  JSON.parse(new TextDecoder().decode(body));

export const log = console;
export const readFlags = <Flags>(defaults: Flags): Flags => defaults;
export const kafkaBrokers = (): string[] => ["localhost:9092"];
export const rabbitmqUrl = (): string => "amqp://localhost:5672";

export function fail(error: unknown): never {
  console.error(error);
  process.exit(1); // What was not acked stays on the broker.
}

export function onCtrlC(finish: () => Promise<void>): void {
  const stop = () => finish().then(() => process.exit(0), fail);
  process.removeAllListeners("SIGINT").once("SIGINT", stop);
}
