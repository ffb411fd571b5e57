// SPDX-License-Identifier: MIT

// A message in a DLQ, which may be our copy or one that RabbitMQ dead-lettered.

import { createHash } from "node:crypto";
import type { Message } from "amqplib";
import type { Envelope } from "../pump.ts";
import { headersOf } from "./headers.ts";
import { fromMessage } from "./message.ts";

export function letterOf(topic: string, message: Message): Envelope {
  const { envelope, origin } = fromMessage(topic, message, "");
  // How often a letter was looked at says nothing about its message.
  const { deliveries: _, ...letter } = envelope;
  // With no id of its own, it gets one that is the same at every look.
  letter.id ||= createHash("sha256").update(message.content)
    .update(JSON.stringify([letter.headers, letter.properties]))
    .digest("hex").slice(0, 32);
  if (!origin) return letter;
  const first = Object([message.properties.headers?.["x-death"]].flat().at(-1));
  const [exchange, routingKey] = [first.exchange, first["routing-keys"]?.[0]];
  return { ...letter, exchange, routingKey };
}

/** For a replay: says where it was first published, whoever rejected it. */
export function withRoute(letter: Envelope): Envelope {
  const { exchange: OriginalExchange, routingKey: OriginalRoutingKey } = letter;
  const headers = { ...letter.headers, OriginalExchange, OriginalRoutingKey };
  return { ...letter, headers };
}

/** For publishing it to the DLQ again: RabbitMQ's account of it stays. */
export function renewed(topic: string, message: Message): Envelope {
  const letter = letterOf(topic, message);
  const account = Object.entries(headersOf(message, true))
    .filter(([name]) => /^x-((first|last)-)?death/.test(name));
  const headers = { ...letter.headers, ...Object.fromEntries(account) };
  return { ...letter, headers };
}
