// SPDX-License-Identifier: MIT

// Sends, copies and publishes. It connects again when its connection has broken,
// and declares each queue before the first message for it.

import type { Envelope } from "../../envelope.ts";
import { errorText } from "../../report.ts";
import { Channels } from "./channels.ts";
import { answerOn, ReturnedError, toQueue } from "./confirms.ts";
import { ACCESS_REFUSED, codeOf, RESOURCE_LOCKED } from "./errors.ts";
import { checkedToFit, cutToFit } from "./fit.ts";
import type { Link } from "./link.ts";
import { propertiesToSend } from "./message.ts";
import { find, provision, type Queue, sourceQueue } from "./queues.ts";

/** What lasts as long as one connection. */
interface Outlet {
  link: Link;
  channels: Channels;
  declared: Map<string, Promise<unknown>>;
}

/** Of each kind of queue name, since every request may bring a new one. */
const MAX_REMEMBERED = 10_000;

export class Publisher {
  readonly #name: string;
  readonly #dial: () => Link;
  #outlet?: Outlet;
  /** Queues that belong to a client, and go when it goes. */
  readonly #replyQueues = new Set<string>();

  constructor(name: string, dial: () => Link) {
    this.#name = name;
    this.#dial = dial;
  }

  get isBlocked(): boolean {
    return this.#outlet?.link.alarm !== undefined;
  }

  async connect(): Promise<void> {
    await this.#currentOutlet().link.opened;
  }

  /** From now on, `send` never creates this queue. */
  noteReplyQueue(name: string): void {
    this.#replyQueues.delete(name);
    this.#replyQueues.add(name);
    forgetOldest(this.#replyQueues);
  }

  /** Resolves once the queue has the message on disk. */
  send(topic: string, envelope: Envelope): Promise<void> {
    return this.#withOutlet(topic, async (outlet) => {
      const route = toQueue(topic);
      const fitting = checkedToFit(route, envelope, outlet.link.frameMax);
      if (!this.#isReplyQueue(topic)) await this.#provide(outlet, topic);
      try {
        await outlet.channels.publish(route, fitting);
      } catch (error) {
        const isReply = this.#isReplyQueue(topic);
        if (!isReply || !(error instanceof ReturnedError)) throw error;
        // Before 4.2, RabbitMQ returns a direct reply even as it delivers it.
        const direct = topic.startsWith("amq.rabbitmq.reply-to.");
        if (direct && await find(await outlet.link.opened, topic)) return;
        throw new Error(`${error.message}: the client that asked has gone`);
      }
    });
  }

  async sendCopy(topic: string, copy: Envelope): Promise<void> {
    const properties = propertiesToSend(copy.properties);
    const queue: Queue = { ...sourceQueue(topic), accepts: "durable" };
    await this.store(queue, { ...copy, properties });
  }

  /** Like `send`, but it cuts any header that doesn't fit. */
  store(queue: Queue, copy: Envelope): Promise<void> {
    return this.#withOutlet(queue.name, async (outlet) => {
      await declare(outlet, queue);
      const fitting = cutToFit(copy, outlet.link.frameMax);
      await outlet.channels.publish(toQueue(queue.name), fitting);
    });
  }

  /** Rejects if no queue took the message. */
  publish(exchange: string, key: string, envelope: Envelope): Promise<void> {
    const route = { exchange, routingKey: key };
    return this.#withOutlet(
      exchange || key,
      ({ link, channels }) =>
        channels.publish(route, checkedToFit(route, envelope, link.frameMax)),
    );
  }

  /** For a queue whose node may hang, which would block a shared channel. */
  notify(queue: string, note: Envelope): Promise<void> {
    const { channels } = this.#currentOutlet();
    return channels.publishOnNewChannel(toQueue(queue), note);
  }

  #isReplyQueue(name: string): boolean {
    // Only RabbitMQ itself makes such names, for a client that asks for one.
    return name.startsWith("amq.") || this.#replyQueues.has(name);
  }

  async #provide(outlet: Outlet, topic: string): Promise<void> {
    try {
      await declare(outlet, sourceQueue(topic));
    } catch (error) {
      const code = codeOf(error);
      // It is exclusive to another connection, or this user may not ask. If it
      // is missing after all, the message comes back.
      if (code === RESOURCE_LOCKED) this.noteReplyQueue(topic);
      else if (code !== ACCESS_REFUSED) throw error;
    }
  }

  async #withOutlet(
    to: string,
    use: (outlet: Outlet) => Promise<void>,
  ): Promise<void> {
    let outlet: Outlet | undefined;
    try {
      outlet = this.#currentOutlet();
      await outlet.link.opened;
      await use(outlet);
    } catch (cause) {
      outlet?.declared.delete(to); // It may have been deleted.
      const text = `${this.#name} did not store a message in ${to}`;
      throw new Error(`${text}: ${errorText(cause)}`, { cause });
    }
  }

  #currentOutlet(): Outlet {
    if (this.#outlet && !this.#outlet.link.signal.aborted) return this.#outlet;
    const link = this.#dial();
    this.#outlet = { link, channels: new Channels(link), declared: new Map() };
    return this.#outlet;
  }
}

function declare({ link, declared }: Outlet, queue: Queue): Promise<unknown> {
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
