// SPDX-License-Identifier: MIT

// A publisher that lasts, and a connection of its own for each consumer.

import amqplib, {
  type Channel,
  type ChannelModel,
  type ConfirmChannel,
  type Options,
  type SocketOptions,
} from "amqplib";
import type { Envelope } from "../pump.ts";
import { checkOptions, checkWhole } from "../transport/options.ts";
import {
  type Broker,
  noop,
  reach,
  type Session,
  within,
} from "../transport/session.ts";
import { errorText } from "../report.ts";
import { isClosed, rabbitAt, rethrowRoot, SOCKET, tie } from "./client.ts";
import { LackingQueuesError, provision, type Queue } from "./queues.ts";
import { publish, publishable } from "./store.ts";

export interface RabbitMqOptions {
  /** Goes straight to amqplib. */
  url: string | Options.Connect;
  /** Goes straight to amqplib: TLS, credentials, timeouts. */
  socket?: SocketOptions;
  /** Messages fetched ahead. Default: 1, or twice a higher `concurrency`. */
  prefetch?: number;
}

interface Publisher {
  connection: ChannelModel;
  declared: Map<string, Promise<void>>;
  channel?: Promise<ConfirmChannel>;
  /** The publishes that each have a channel to themselves, in order. */
  alone: Promise<unknown>;
}

/** The largest body that RabbitMQ takes by default. */
const USUAL_LIMIT = 16 * 2 ** 20;

export class Connection implements Broker {
  readonly name: string;
  readonly prefetch?: number;
  readonly #broker: Broker;
  readonly #options: RabbitMqOptions;
  #publisher?: Promise<Publisher>;
  #closed = false;

  private constructor(options: RabbitMqOptions) {
    checkOptions("connect", options, ["url", "socket", "prefetch"]);
    const { url, prefetch } = options;
    if (prefetch !== undefined) checkWhole("prefetch", prefetch, 1, 65_535);
    if (typeof url === "string" ? !URL.canParse(url) : !url) {
      throw new TypeError("url must look like amqp://user:password@host:5672");
    }
    this.#broker = rabbitAt(typeof url === "string" ? new URL(url) : url);
    this.name = this.#broker.name;
    this.prefetch = prefetch;
    this.#options = options;
  }

  static async open(options: RabbitMqOptions): Promise<Connection> {
    const rabbit = new Connection(options);
    await reach(rabbit, rabbit.#getPublisher()).catch((error) => {
      rabbit.close();
      throw error;
    });
    return rabbit;
  }

  incurable = (error: unknown): string | undefined =>
    error instanceof LackingQueuesError
      ? error.message
      : this.#broker.incurable(error);

  /**
   * Apart from the publisher's, which RabbitMQ stops reading when it is busy.
   */
  async consumer(
    session: Session,
  ): Promise<{ connection: ChannelModel; channel: Channel }> {
    const connection = await this.#dial();
    const channel = await connection.createChannel();
    tie(session, connection, channel);
    return { connection, channel };
  }

  /** Like `publish`, but it cuts any header that amqplib can't write. */
  store(queue: Queue, copy: Envelope): Promise<void> {
    return this.publish(queue, publishable(copy));
  }

  /** Resolves once the queue has the message on disk. */
  async publish(queue: Queue, envelope: Envelope): Promise<void> {
    this.checkOpen();
    let publisher: Publisher | undefined;
    try {
      publisher = await this.#getPublisher();
      const { connection, declared } = publisher;
      if (!declared.has(queue.name)) {
        declared.set(
          queue.name,
          within(30_000, provision(connection, [queue])),
        );
      }
      await declared.get(queue.name);
      await send(publisher, queue.name, envelope);
    } catch (cause) {
      publisher?.declared.delete(queue.name); // It may have been deleted.
      const text = `${this.name} did not store a message in ${queue.name}`;
      throw new Error(`${text}: ${errorText(cause)}`, { cause });
    }
  }

  checkOpen(): void {
    if (this.#closed) {
      throw new Error(`the connection to ${this.name} is closed`);
    }
  }

  async close(): Promise<void> {
    this.#closed = true;
    const closing = this.#publisher?.then((p) => p.connection.close());
    if (closing) await within(500, closing).catch(noop);
  }

  async #dial(): Promise<ChannelModel> {
    const { url, socket } = this.#options;
    const connection = await amqplib.connect(url, { ...SOCKET, ...socket })
      .catch(rethrowRoot);
    return connection.on("error", noop);
  }

  /** Connects on first use, and again after the last connection has broken. */
  #getPublisher(): Promise<Publisher> {
    const forget = (): unknown => this.#publisher = undefined;
    return this.#publisher ??= this.#dial().then((connection) => {
      connection.on("close", forget);
      return { connection, declared: new Map(), alone: Promise.resolve() };
    }, (error) => (forget(), Promise.reject(error)));
  }
}

// A refusal closes the channel, and fails every publish that is on it. So each
// of those is tried again alone, and only the one at fault fails.
async function send(
  publisher: Publisher,
  queue: string,
  envelope: Envelope,
): Promise<void> {
  const { connection } = publisher;
  if ((envelope.body?.length ?? 0) <= USUAL_LIMIT) {
    const forget = (): unknown => publisher.channel = undefined;
    publisher.channel ??= within(30_000, connection.createConfirmChannel())
      .then(
        (channel) => channel.on("error", noop).on("close", forget),
        (error) => (forget(), Promise.reject(error)),
      );
    try {
      return await publish(await publisher.channel, queue, envelope);
    } catch (error) {
      if (typeof Object(error).code !== "number" && !isClosed(error)) {
        throw error;
      }
    }
  }
  const sent = publisher.alone.then(async () => {
    const channel = await within(30_000, connection.createConfirmChannel());
    await publish(channel, queue, envelope)
      .finally(() => void channel.close().catch(noop));
  });
  publisher.alone = sent.catch(noop);
  await sent;
}
