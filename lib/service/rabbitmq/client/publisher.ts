// SPDX-License-Identifier: MIT

// Sends, copies and publishes. It connects again when its connection has broken,
// and declares each queue before the first message for it.

import type { Envelope } from "../../envelope.ts";
import { errorText } from "../../report.ts";
import { noop } from "../../transport/session.ts";
import { Channels } from "./channels.ts";
import { answerOn, ReturnedError, toQueue } from "./confirms.ts";
import { ACCESS_REFUSED, codeOf, RESOURCE_LOCKED } from "./errors.ts";
import { checkFits, cutToFit } from "./fit.ts";
import type { Link } from "./link.ts";
import { find, provision, type Queue, sourceQueue } from "./queues.ts";

/** What lasts as long as one connection. */
interface Line {
  link: Link;
  channels: Channels;
  declared: Map<string, Promise<unknown>>;
}

/** Of each kind of queue name, since every request may bring a new one. */
const MAX_REMEMBERED = 10_000;

export class Publisher {
  readonly #name: string;
  readonly #dial: () => Link;
  #line?: Line;
  /** Queues that belong to a client, and go when it goes. */
  readonly #replyQueues = new Set<string>();
  /** The last publish on its way, for each exchange, routing key and id. */
  readonly #twins = new Map<string, Promise<unknown>>();

  constructor(name: string, dial: () => Link) {
    this.#name = name;
    this.#dial = dial;
  }

  async connect(): Promise<void> {
    await this.#currentLine().link.opened;
  }

  /** From now on, `send` never creates this queue. */
  noteReplyQueue(name: string): void {
    this.#replyQueues.delete(name);
    this.#replyQueues.add(name);
    forgetOldest(this.#replyQueues);
  }

  /** Resolves once the queue has the message on disk. */
  send(topic: string, envelope: Envelope): Promise<void> {
    return this.#onLine(topic, async (line) => {
      const route = toQueue(topic);
      checkFits(route, envelope, line.link.frameMax);
      if (!this.#isReplyQueue(topic)) await this.#provide(line, topic);
      try {
        await line.channels.publish(route, envelope);
      } catch (error) {
        const isReply = this.#isReplyQueue(topic);
        if (!isReply || !(error instanceof ReturnedError)) throw error;
        // Before 4.2, RabbitMQ returns a direct reply even as it delivers it.
        const direct = topic.startsWith("amq.rabbitmq.reply-to.");
        if (direct && await find(await line.link.opened, topic)) return;
        throw new Error(`${error.message}: the client that asked has gone`);
      }
    });
  }

  /** Like `send`, but it cuts any header that doesn't fit. */
  store(queue: Queue, copy: Envelope): Promise<void> {
    return this.#onLine(queue.name, async (line) => {
      await declare(line, queue);
      const fitting = cutToFit(copy, line.link.frameMax);
      await line.channels.publish(toQueue(queue.name), fitting);
    });
  }

  /** Rejects if no queue took the message. */
  publish(exchange: string, key: string, envelope: Envelope): Promise<void> {
    const route = { exchange, routingKey: key };
    const start = (): Promise<void> =>
      this.#onLine(exchange || key, async ({ link, channels }) => {
        checkFits(route, envelope, link.frameMax);
        await channels.publish(route, envelope);
      });
    // A return can't tell twins apart, though their headers may route them
    // apart. So one waits for the other.
    const twin = JSON.stringify([exchange, key, envelope.id]);
    const published = this.#twins.get(twin)?.then(start) ?? start();
    const settled = published.catch(noop).then(() => {
      if (this.#twins.get(twin) === settled) this.#twins.delete(twin);
    });
    this.#twins.set(twin, settled);
    return published;
  }

  #isReplyQueue(name: string): boolean {
    // Only RabbitMQ itself makes such names, for a client that asks for one.
    return name.startsWith("amq.") || this.#replyQueues.has(name);
  }

  async #provide(line: Line, topic: string): Promise<void> {
    try {
      await declare(line, sourceQueue(topic));
    } catch (error) {
      const code = codeOf(error);
      // It is exclusive to another connection, or this user may not ask. If it
      // is missing after all, the message comes back.
      if (code === RESOURCE_LOCKED) this.noteReplyQueue(topic);
      else if (code !== ACCESS_REFUSED) throw error;
    }
  }

  async #onLine(to: string, use: (line: Line) => Promise<void>): Promise<void> {
    let line: Line | undefined;
    try {
      line = this.#currentLine();
      await line.link.opened;
      await use(line);
    } catch (cause) {
      line?.declared.delete(to); // It may have been deleted.
      const text = `${this.#name} did not store a message in ${to}`;
      throw new Error(`${text}: ${errorText(cause)}`, { cause });
    }
  }

  #currentLine(): Line {
    if (this.#line && !this.#line.link.signal.aborted) return this.#line;
    const link = this.#dial();
    this.#line = { link, channels: new Channels(link), declared: new Map() };
    return this.#line;
  }
}

function declare({ link, declared }: Line, queue: Queue): Promise<unknown> {
  const known = declared.get(queue.name);
  if (known) return known;
  const declaring = answerOn(
    link,
    link.opened.then((connection) => provision(connection, [queue])),
  );
  declared.set(queue.name, declaring);
  forgetOldest(declared);
  return declaring;
}

function forgetOldest(names: Set<string> | Map<string, unknown>): void {
  if (names.size > MAX_REMEMBERED) names.delete(names.keys().next().value!);
}
