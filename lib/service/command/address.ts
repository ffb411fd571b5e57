// SPDX-License-Identifier: MIT

// Brokers' addresses, as people put them in the environment.

import { env } from "node:process";
import { amqpUrls, kafkaBrokers } from "../transport/addresses.ts";

/** The command line or the environment is wrong: exit code 2. */
export class UsageError extends Error {}

export function kafkaAddress(
  text: string = env.KAFKA_BROKERS ?? "",
): { brokers: string[] } {
  const given = text.trim() || "localhost:9092";
  return { brokers: asUsage(() => kafkaBrokers("KAFKA_BROKERS", given)) };
}

export function rabbitmqAddress(
  text: string = env.RABBITMQ_URL ?? "",
): { url: string } {
  const given = text.trim() || "amqp://guest:guest@localhost:5672";
  return { url: asUsage(() => amqpUrls("RABBITMQ_URL", given)).join() };
}

export function asUsage<T>(read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw new UsageError((error as Error).message);
  }
}
