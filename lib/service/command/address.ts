// SPDX-License-Identifier: MIT

// Brokers' addresses, as people put them in the environment.

import { env } from "node:process";

/** The command line or the environment is wrong: exit code 2. */
export class UsageError extends Error {}

export function kafkaAddress(
  text: string = env.KAFKA_BROKERS ?? "",
): { brokers: string[] } {
  const brokers = text.split(/[\s,]+/).filter(Boolean).map((broker) => {
    const [, host, port = "9092"] =
      broker.match(/^(?:plaintext:\/\/)?([\w.-]+)(?::(\d+))?\/?$/i) ?? [];
    if (host && +port > 0 && +port < 65536) return `${host}:${port}`;
    const got = text.includes("@") ? "a login" : `"${broker}"`;
    throw new UsageError(`KAFKA_BROKERS must be host:port pairs: got ${got}`);
  });
  return { brokers: brokers.length > 0 ? brokers : ["localhost:9092"] };
}

export function rabbitmqAddress(
  text: string | undefined = env.RABBITMQ_URL,
): { url: string } {
  const given = text?.trim() || "amqp://guest:guest@localhost:5672";
  const url = URL.parse(given.includes("://") ? given : `amqp://${given}`);
  // A bare "/" or "#" in a password would make part of it pass for the host.
  const torn = url && /@/.test(url.pathname + url.search + url.hash);
  if (url?.hostname && /^amqps?:$/.test(url.protocol) && !torn) {
    return { url: url.href };
  }
  throw new UsageError( // Without the value, which may hold a password.
    "RABBITMQ_URL must look like amqp://user:password@host:5672, " +
      "with any / ? or # in the password percent-encoded",
  );
}
