// SPDX-License-Identifier: MIT

// Every connection that one transport has: a publisher's that lasts, and one for
// each session, since RabbitMQ stops reading a publisher's when it is busy.

import type { Channel, ChannelModel } from "amqplib";
import { checkOptions, checkWhole } from "../../transport/options.ts";
import {
  type Broker,
  reach,
  type Session,
  sleep,
} from "../../transport/session.ts";
import { channelError, refusalIn } from "./errors.ts";
import { type Address, Link } from "./link.ts";
import { Publisher } from "./publisher.ts";

export interface RabbitMqOptions extends Address {
  /** Messages fetched ahead. Default: 1, or twice a higher `concurrency`. */
  prefetch?: number;
}

/** How long a session that has ended waits for a broker that says nothing. */
export const STALL_MS = 1000;

const RETRY_EVERY_MS = 250;

export class Connection implements Broker {
  /** It has the host and the port, and never the password. */
  readonly name: string;
  readonly prefetch?: number;
  readonly publisher: Publisher;
  readonly incurable = refusalIn;
  readonly #address: Address;
  readonly #links = new Set<Link>();
  #closed = false;

  private constructor(options: RabbitMqOptions) {
    checkOptions("connect", options, ["url", "socket", "prefetch"]);
    const { url, socket, prefetch } = options;
    if (prefetch !== undefined) checkWhole("prefetch", prefetch, 1, 65_535);
    if (typeof url === "string" ? !isAmqpUrl(url) : !url) {
      throw new TypeError("url must look like amqp://user:password@host:5672");
    }
    if (Object(socket).signal !== undefined) {
      throw new TypeError("socket takes no signal: call close() to disconnect");
    }
    const { protocol = "", hostname = "localhost", port } =
      typeof url === "string" ? new URL(url) : url;
    const usualPort = protocol.startsWith("amqps") ? 5671 : 5672;
    this.name = `RabbitMQ at ${hostname}:${port || usualPort}`;
    this.prefetch = prefetch;
    this.#address = { url, socket };
    this.publisher = new Publisher(this.name, () => this.#dial());
  }

  /** It keeps trying, since a service may start a moment before its broker. */
  static async open(
    options: RabbitMqOptions,
    { retryMs = 6500 } = {},
  ): Promise<Connection> {
    const rabbit = new Connection(options);
    try {
      // The last try ends before `reach` gives up, so that its cause is told.
      await reach(rabbit, rabbit.#connectBy(Date.now() + retryMs));
    } catch (error) {
      await rabbit.close();
      throw error;
    }
    return rabbit;
  }

  /** Opens a connection. It and the session end together. */
  async linkFor(session: Session): Promise<Link> {
    session.signal.throwIfAborted();
    const link = this.#dial();
    session.onEnd(() => link.close());
    const connection = await link.opened;
    connection.on("close", (cause) => {
      session.lose(cause ?? new Error("the connection was closed"));
    });
    return link;
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([...this.#links].map((link) => link.close()));
  }

  async #connectBy(deadline: number): Promise<void> {
    for (;;) {
      try {
        return await this.publisher.connect();
      } catch (error) {
        if (refusalIn(error) || Date.now() >= deadline) throw error;
      }
      await sleep(RETRY_EVERY_MS);
    }
  }

  #dial(): Link {
    if (this.#closed) {
      throw new Error(`the connection to ${this.name} is closed`);
    }
    const link = new Link(this.#address);
    this.#links.add(link);
    link.signal.addEventListener("abort", () => this.#links.delete(link));
    return link;
  }
}

function isAmqpUrl(text: string): boolean {
  return URL.canParse(text) && /^amqps?:$/.test(new URL(text).protocol);
}

/** Opens a channel to consume on. An error on it ends the session. */
export async function channelFor(
  session: Session,
  connection: ChannelModel,
): Promise<Channel> {
  const channel = await connection.createChannel();
  return channel.on("error", (error) => session.lose(channelError(error)));
}
