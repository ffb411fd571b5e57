// SPDX-License-Identifier: MIT

// Publishing on one channel, so that "confirmed" means "stored".

import type { Buffer } from "node:buffer";
import type { ConfirmChannel, Message } from "amqplib";
import { asBuffer, type Envelope } from "../../envelope.ts";
import { noop, within } from "../../transport/session.ts";
import { alarmText } from "./errors.ts";
import { type Link, PATIENCE_MS } from "./link.ts";

const ON_DISK = 2;

/** No queue took the message. */
export class ReturnedError extends Error {}

/** A queue refused the message, as a full one does under `reject-publish`. */
export class NackedError extends Error {}

export interface Route {
  exchange: string;
  routingKey: string;
  /** With false, it is no failure if no queue takes the message. */
  mandatory?: boolean;
}

export const toQueue = (name: string): Route => ({
  exchange: "",
  routingKey: name,
});

/**
 * The private methods of which amqplib's `publish` is made. OpenTelemetry
 * patches that one, to overwrite `traceparent` with whichever trace is active.
 */
interface Insides {
  sendMessage(method: object, properties: object, content: Buffer): void;
  pushConfirmCallback(onConfirm: (error: Error | null) => void): void;
}

interface Unconfirmed {
  /** Publishes are numbered from 1. */
  number: number;
  due: number;
  reject(error: Error): void;
}

export class Confirms {
  readonly #link: Link;
  readonly #channel: ConfirmChannel & Insides;
  /** The oldest first. */
  readonly #unconfirmed = new Set<Unconfirmed>();
  #published = 0;
  /** For each message that came back, how many had been published by then. */
  readonly #returns = new Map<string, number>();
  /** Why the channel closed, which amqplib doesn't tell a publisher. */
  #closedBy?: Error;
  /** One serves every publish: a timer each costs as much as the publish. */
  #timer?: NodeJS.Timeout;

  private constructor(link: Link, channel: ConfirmChannel) {
    this.#link = link;
    this.#channel = channel as ConfirmChannel & Insides;
    channel.on("error", (error) => this.#closedBy = error);
    channel.on("return", (message) => this.#onReturn(message));
    channel.on("close", () => clearTimeout(this.#timer));
  }

  static async open(link: Link, onClose = noop): Promise<Confirms> {
    const connection = await link.opened;
    const channel = await answerOn(link, connection.createConfirmChannel());
    return new Confirms(link, channel.on("close", onClose));
  }

  /** Resolves once every queue that took the message has it on disk. */
  publish(route: Route, envelope: Envelope): Promise<void> {
    const { exchange, routingKey, mandatory = true } = route;
    const { id, body, headers, properties } = envelope;
    const method = { exchange, routingKey, mandatory };
    const all = {
      ...properties,
      headers,
      messageId: id,
      deliveryMode: ON_DISK,
    };
    const content = asBuffer(body ?? new Uint8Array());
    return new Promise((resolve, reject) => {
      const due = Date.now() + PATIENCE_MS;
      const sent = { number: ++this.#published, due, reject };
      this.#channel.sendMessage(method, all, content);
      this.#channel.pushConfirmCallback((error) => {
        this.#unconfirmed.delete(sent);
        // A connection tells why it has closed just after it fails its channels.
        if (error) queueMicrotask(() => reject(this.#failure(error)));
        else if (!this.#wasReturned(sent, routingKey, id)) resolve();
        else reject(returnedError(route));
      });
      this.#unconfirmed.add(sent);
      this.#tidySoon();
    });
  }

  close(): Promise<void> {
    return this.#channel.close().catch(noop);
  }

  // RabbitMQ confirms a message that no queue took, but returns it first. A
  // return has no number, so it counts against every message on its way
  // that has the same routing key and id.
  #onReturn({ fields, properties }: Message): void {
    const name = nameOf(fields.routingKey, `${properties.messageId}`);
    this.#returns.set(name, this.#published);
  }

  #wasReturned({ number }: Unconfirmed, key: string, id: string): boolean {
    if (this.#returns.size === 0) return false;
    return number <= (this.#returns.get(nameOf(key, id)) ?? 0);
  }

  #failure(error: Error): Error {
    if (error.message !== "message nacked") {
      return this.#closedBy ?? this.#link.failure ?? error;
    }
    return new NackedError("message nacked: its queue is full, or is down");
  }

  #tidySoon(): void {
    this.#timer ??= setTimeout(() => this.#tidy(), 1000).unref();
  }

  /** Fails what is overdue, and forgets returns that nothing waits for. */
  #tidy(): void {
    this.#timer = undefined;
    for (const sent of this.#unconfirmed) {
      if (sent.due > Date.now()) break;
      this.#unconfirmed.delete(sent);
      const silence = `no answer in ${PATIENCE_MS / 1000} s`;
      const { alarm } = this.#link;
      sent.reject(new Error(alarm ? alarmText(alarm) : silence));
    }
    const [oldest] = this.#unconfirmed;
    for (const [name, last] of this.#returns) {
      if (!oldest || last < oldest.number) this.#returns.delete(name);
    }
    if (oldest) this.#tidySoon();
  }
}

/** As it comes back from the broker, with any broken character replaced. */
function nameOf(routingKey: string, id: string): string {
  return `${routingKey.length} ${routingKey} ${id}`.toWellFormed();
}

/** Waits for an answer on a connection that publishes, and may be blocked. */
export function answerOn<T>(link: Link, answer: Promise<T>): Promise<T> {
  return within(PATIENCE_MS, answer).catch((cause) => {
    if (link.failure) throw link.failure;
    throw link.alarm ? new Error(alarmText(link.alarm), { cause }) : cause;
  });
}

function returnedError({ exchange, routingKey }: Route): Error {
  return new ReturnedError(
    exchange === ""
      ? `the queue ${routingKey} does not exist`
      : `no queue is bound to ${exchange} for the routing key ${routingKey}`,
  );
}
