// SPDX-License-Identifier: MIT

// A message in a DLQ, which may be our copy or one that RabbitMQ dead-lettered.

import { createHash } from "node:crypto";
import type { Message } from "amqplib";
import { asText, type Envelope } from "../../envelope.ts";
import { exactHeaders } from "../client/headers.ts";
import { fromMessage } from "../client/message.ts";

/** On a renewed letter: which pass stored it, so that it doesn't count twice. */
export const RENEWED_BY = "x-pump-pass";

const ACCOUNT = /^x-((first|last)-)?death/;

/** One entry of `x-death`, which anyone may have written. */
interface Death {
  reason?: unknown;
  queue?: unknown;
  time?: { value?: unknown };
  exchange?: string;
  "routing-keys"?: string[];
}

export class Letter {
  readonly message: Message;
  /** With only the headers that are stored. */
  readonly #envelope: Envelope;
  /** The latest first. */
  readonly #deaths: Death[];

  constructor(topic: string, message: Message) {
    const deaths = message.properties.headers?.["x-death"];
    this.#deaths = Array.isArray(deaths) ? deaths.map(Object) : [];
    // Any older death was on its way to the source, as in someone's delay queue.
    const inSource = this.#deaths.findLast(({ queue }) => queue === topic);
    const published = asPublished(message, inSource ?? this.#deaths.at(-1));
    const { envelope, origin } = fromMessage(topic, published, 0, () => "");
    // How often a letter was looked at says nothing about its message.
    const { deliveries: _, ...letter } = envelope;
    this.message = message;
    this.#envelope = letter;
    // With no id of its own, it gets one that is the same at every look.
    letter.id ||= createHash("sha256").update(message.content)
      .update(JSON.stringify([letter.headers, letter.properties]))
      .digest("hex").slice(0, 32);
    // Someone else has put it straight into the DLQ, from we don't know where.
    if (origin && this.#deaths.length === 0) {
      letter.exchange = letter.routingKey = undefined;
    }
  }

  /** For the caller. If RabbitMQ dead-lettered it, our headers say why. */
  shown(): Envelope {
    const { headers } = this.#envelope;
    const [death] = this.#deaths;
    if (!death || "RejectionReason" in headers) return this.#envelope;
    const why: Envelope["headers"] = {
      RejectionReason: asText(death.reason),
      RejectionMessage: `RabbitMQ dead-lettered it from ${asText(death.queue)}`,
    };
    const time = new Date(Number(asText(death.time?.value)) * 1000).toJSON();
    if (time) why.RejectionTimestamp = time;
    return { ...this.#envelope, headers: { ...headers, ...why } };
  }

  /** For storing it in the DLQ again: RabbitMQ's account of it stays. */
  renewed(pass: string): Envelope {
    const headers: Envelope["headers"] = {
      ...this.#envelope.headers,
      [RENEWED_BY]: pass,
    };
    if (this.#deaths.length > 0) {
      const all = exactHeaders(this.message, "typed");
      for (const name in all) if (ACCOUNT.test(name)) headers[name] = all[name];
    }
    return { ...this.#envelope, headers };
  }
}

/** RabbitMQ gives a message a new route each time that it dead-letters it. */
function asPublished(message: Message, death?: Death): Message {
  if (!death) return message;
  const { exchange, "routing-keys": keys } = death;
  const route = { exchange: exchange!, routingKey: keys?.[0]! };
  return { ...message, fields: { ...message.fields, ...route } };
}

/** For a replay: says how it reached the source, whoever rejected it. */
export function withRoute(letter: Envelope): Envelope {
  const { exchange: OriginalExchange, routingKey: OriginalRoutingKey } = letter;
  const headers = { ...letter.headers, OriginalExchange, OriginalRoutingKey };
  return { ...letter, headers };
}
