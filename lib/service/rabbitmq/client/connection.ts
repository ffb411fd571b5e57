// SPDX-License-Identifier: MIT

// Every connection that one transport has: a publisher's that lasts, and one for
// each session, since RabbitMQ stops reading a publisher's when it is busy.

import type { Channel, ChannelModel, SocketOptions } from "amqplib";
import { checkOptions, checkWhole } from "../../transport/options.ts";
import { Rota } from "../../transport/rota.ts";
import {
  type Broker,
  reach,
  type Session,
  sleep,
  within,
} from "../../transport/session.ts";
import { channelError, NoClassicQueuesError, refusalIn } from "./errors.ts";
import { withoutClassicQueues } from "./exclusive.ts";
import { Link } from "./link.ts";
import { type Node, nodesOf, type Url } from "./nodes.ts";
import { Publisher } from "./publisher.ts";

export interface RabbitMqOptions {
  /** A URL or amqplib's object. For a cluster, a list of them. */
  url: Url | readonly Url[];
  /** Goes straight to amqplib: TLS, credentials, timeouts. */
  socket?: SocketOptions;
  /** Messages fetched ahead. Default: 1, or twice a higher `concurrency`. */
  prefetch?: number;
}

/** How long a session that has ended waits for a broker that says nothing. */
export const STALL_MS = 1000;

const RETRY_EVERY_MS = 250;
const LAST_TRY_MS = 400;
const NO_CLASSIC = /of type 'rabbit_classic_queue'.* is disabled/;

export class Connection implements Broker {
  /** It has the hosts and their ports, and never the password. */
  readonly name: string;
  readonly prefetch?: number;
  readonly publisher: Publisher;
  readonly incurable = refusalIn;
  readonly #nodes: Node[];
  readonly #rota = new Rota();
  readonly #socket?: SocketOptions;
  readonly #links = new Set<Link>();
  #lacksClassicQueues = false;
  #closed = false;

  private constructor(options: RabbitMqOptions) {
    checkOptions("connect", options, ["url", "socket", "prefetch"]);
    const { url, socket, prefetch } = options;
    if (prefetch !== undefined) checkWhole("prefetch", prefetch, 1, 65_535);
    if (Object(socket).signal !== undefined) {
      throw new TypeError("socket takes no signal: call close() to disconnect");
    }
    this.#nodes = nodesOf(url);
    this.name = `RabbitMQ at ${this.#nodes.map(addressOf)}`;
    this.prefetch = prefetch;
    this.#socket = socket;
    this.publisher = new Publisher(this.name, () => this.dial());
  }

  /** It keeps trying, since a service may start a moment before its broker. */
  static async open(
    options: RabbitMqOptions,
    { retryMs = 6500 } = {},
  ): Promise<Connection> {
    const rabbit = new Connection(options);
    try {
      const connecting = rabbit.#connectBy(Date.now() + retryMs);
      await reach(rabbit, rabbit.#nodes.length, connecting);
    } catch (error) {
      await rabbit.close();
      throw error;
    }
    return rabbit;
  }

  /** Opens a connection, which ends with the session if not before. */
  dialFor(session: Session): Link {
    session.signal.throwIfAborted();
    const link = this.dial();
    session.onEnd(() => link.close());
    return link;
  }

  /** Opens a connection. It and the session end together. */
  async linkFor(session: Session): Promise<Link> {
    const link = this.dialFor(session);
    const connection = await link.opened;
    if (this.#lacksClassicQueues) withoutClassicQueues.add(connection);
    connection.on("close", (cause = new Error("the connection was closed")) => {
      if (!NO_CLASSIC.test(cause.message)) return session.lose(cause);
      this.#lacksClassicQueues = true;
      session.lose(new NoClassicQueuesError(cause.message));
    });
    return link;
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([...this.#links].map((link) => link.close()));
  }

  async #connectBy(deadline: number): Promise<void> {
    let failure: unknown;
    for (;;) {
      // A last try must end before `reach` gives up, so that a cause is told.
      const left = deadline + LAST_TRY_MS - Date.now();
      const connecting = this.publisher.connect();
      const mustEnd = failure !== undefined && this.#nodes.length === 1;
      try {
        return await (mustEnd ? within(left, connecting) : connecting);
      } catch (error) {
        if (refusalIn(error)) throw error;
        if (Date.now() >= deadline) throw failure ?? error;
        failure = error;
      }
      await sleep(RETRY_EVERY_MS);
    }
  }

  /** Whoever calls it must close the result. */
  dial(): Link {
    if (this.#closed) {
      throw new Error(`the connection to ${this.name} is closed`);
    }
    const link = new Link({
      nodes: this.#rota.inTurn(this.#nodes, addressOf),
      socket: this.#socket,
      onOpen: ({ address }) => this.#rota.onAnswer(address),
      onFailure: ({ address }) => this.#rota.onFailure(address),
      onSilence: (node) => {
        // An idle publisher need not find it out again, with its next copy.
        for (const each of this.#links) {
          if (each.node === node && each.isQuiet) each.giveUp();
        }
      },
    });
    this.#links.add(link);
    link.signal.addEventListener("abort", () => this.#links.delete(link));
    return link;
  }
}

const addressOf = ({ address }: Node): string => address;

/** Opens a channel to consume on. An error on it ends the session. */
export async function channelFor(
  session: Session,
  connection: ChannelModel,
): Promise<Channel> {
  const channel = await connection.createChannel();
  return channel.on("error", (error) => session.lose(channelError(error)));
}
