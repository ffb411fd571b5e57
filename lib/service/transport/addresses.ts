// SPDX-License-Identifier: MIT

// Brokers' addresses as people type them, for `connect` and for the command.
// `name` is the option or the variable. No error shows a password.

import { checkOptions } from "./options.ts";

/** What amqplib reads from a URL's query. */
export const AMQP_QUERY = [
  "heartbeat",
  "frameMax",
  "channelMax",
  "maxFrameSize",
  "locale",
];

/** Each is "host:port". One text may hold several. */
export function kafkaBrokers(name: string, given: unknown): string[] {
  const texts = [given].flat();
  if (!texts.every((text) => typeof text === "string")) {
    throw new TypeError(`${name} must be a list, as in ["localhost:9092"]`);
  }
  const all = texts.join();
  const brokers = all.split(/[\s,]+/).filter(Boolean).map((broker) => {
    const [, host, port = "9092"] =
      broker.match(/^(?:plaintext:\/\/)?([\w.-]+)(?::(\d+))?\/?$/i) ?? [];
    if (host && +port > 0 && +port < 65536) return `${host}:${port}`;
    const got = all.includes("@") ? "a login" : `"${broker}"`;
    const scheme = broker.match(/^(?!plaintext:)[\w+]+:\/\//i)?.[0];
    const hint = scheme ? `. Kafka's addresses take no ${scheme}` : "";
    throw new TypeError(`${name} must be host:port pairs: got ${got}${hint}`);
  });
  if (brokers.length === 0) throw new TypeError(`${name} names no broker`);
  return brokers;
}

/** One text may hold several, if each has its "amqp://" or "amqps://". */
export function amqpUrls(name: string, text: string): URL[] {
  return text.trim().split(/[\s,]+(?=amqps?:\/\/)/i).map((each) => {
    const whole = each.includes("://") ? each : `amqp://${each}`;
    const url = URL.canParse(whole) ? new URL(whole) : undefined;
    if (!url || !isAmqp(url)) {
      throw new TypeError(
        `${name} must look like amqp://user:password@host:5672, ` +
          "with any / ? or # in the password percent-encoded",
      );
    }
    const query = Object.fromEntries(url.searchParams);
    checkOptions(`the query of ${name}`, query, AMQP_QUERY);
    return url;
  });
}

function isAmqp({ protocol, hostname, pathname, search, hash }: URL): boolean {
  // A bare "/" or "#" in a password would make part of it pass for the host.
  const isTorn = (pathname + search + hash).includes("@");
  return /^amqps?:$/.test(protocol) && /^[^,]+$/.test(hostname) && !isTorn;
}
