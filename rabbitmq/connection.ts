// SPDX-License-Identifier: MIT

// Connecting, and publishing so that "confirmed" means "stored".

import amqplib, {
  type ChannelModel,
  type ConfirmChannel,
  type Options,
  type SocketOptions,
} from "amqplib";
import { type Envelope, errorText } from "../lib/pump.ts";
import { asBuffer } from "../lib/text.ts";
import { checkWhole, connectError } from "../lib/transport.ts";
import { within } from "../lib/wait.ts";
import { declare, type Queue } from "./queues.ts";

export interface RabbitMqOptions {
  /** Goes straight to amqplib. */
  url: string | Options.Connect;
  /** Goes straight to amqplib: TLS, credentials, timeouts. */
  socket?: SocketOptions;
  /** Messages fetched ahead. Default: 1, at which don't-ack keeps the order. */
  prefetch?: number;
}

interface Publisher {
  connection: ChannelModel;
  channel: ConfirmChannel;
  declared: Map<string, Promise<void>>;
  /** For each queue, the last message that came back because it was missing. */
  returned: Map<string, unknown>;
}

export class Connection {
  readonly broker: string;
  readonly prefetch: number;
  readonly #options: RabbitMqOptions;
  #publisher?: Promise<Publisher>;

  private constructor(options: RabbitMqOptions) {
    const { url, prefetch = 1 } = options;
    checkWhole("prefetch", prefetch, 1, 65_535);
    this.broker = `RabbitMQ at ${addressOf(url)}`;
    this.prefetch = prefetch;
    this.#options = options;
  }

  static async open(options: RabbitMqOptions): Promise<Connection> {
    const rabbit = new Connection(options);
    try {
      await rabbit.#getPublisher();
      return rabbit;
    } catch (error) {
      throw connectError(rabbit.broker, error, incurable(error));
    }
  }

  async dial(): Promise<ChannelModel> {
    const { url, socket } = this.#options;
    // Without noDelay, a publish that follows an ack waits some 40 ms.
    const options = { noDelay: true, timeout: 7000, ...socket };
    const connection = await amqplib.connect(url, options).catch((error) => {
      // A refused connection to a host with two addresses has no text itself.
      throw error.errors?.at(-1) ?? error;
    });
    return connection.on("error", () => {}); // "close" follows, with the error.
  }

  /** Resolves once the queue has the message on disk. */
  async publish(queue: Queue, envelope: Envelope): Promise<void> {
    let publisher: Publisher | undefined;
    try {
      publisher = await this.#getPublisher();
      const { connection, declared } = publisher;
      if (!declared.has(queue.name)) {
        declared.set(queue.name, declareAside(connection, queue));
      }
      const ready = declared.get(queue.name)!;
      const send = confirmed.bind(null, publisher, queue.name, envelope);
      await within(30_000, ready.then(send)); // A full broker never answers.
    } catch (cause) {
      publisher?.declared.delete(queue.name); // It may have been deleted.
      const text = `${this.broker} did not store a message in ${queue.name}`;
      throw new Error(`${text}: ${errorText(cause)}`, { cause });
    }
  }

  async close(): Promise<void> {
    const closing = this.#publisher?.then((p) => p.connection.close());
    this.#publisher = undefined;
    if (closing) await within(500, closing).catch(() => {});
  }

  /** Connects on first use, and again after the last connection has broken. */
  #getPublisher(): Promise<Publisher> {
    if (this.#publisher) return this.#publisher;
    const forget = (): void => {
      if (this.#publisher === opening) this.close();
    };
    const opening = this.dial().then(async (connection) => {
      const channel = await connection.createConfirmChannel();
      const returned = new Map();
      channel.on(
        "return",
        ({ fields }) => returned.set(fields.routingKey, fields),
      );
      channel.on("error", forget).on("close", forget);
      return { connection, channel, declared: new Map(), returned };
    });
    opening.catch(forget);
    return this.#publisher = opening;
  }
}

/** Says why reconnecting can't cure this error, if it can't. */
export function incurable(error: unknown): string | undefined {
  const text = errorText(error);
  if (text.includes("inequivalent arg")) {
    return `a queue exists with settings that could lose messages: ${text}`;
  }
  if (text.includes("Expected ConnectionOpenOk")) {
    return "the virtual host doesn't exist, or this user may not use it";
  }
  if (/ACCESS.REFUSED|NOT.ALLOWED/.test(text)) return text;
}

// RabbitMQ confirms a message for a queue that doesn't exist, and drops it.
// With `mandatory` it returns the message first, and we count that as a failure
// of all that is on its way there: at worst, a message is sent twice.
function confirmed(
  { channel, returned }: Publisher,
  queue: string,
  { id, body, headers, properties }: Envelope,
): Promise<void> {
  const before = returned.get(queue);
  const ours = { headers, messageId: id, persistent: true, mandatory: true };
  const content = asBuffer(body ?? new Uint8Array());
  return new Promise((resolve, reject) => {
    channel.sendToQueue(queue, content, { ...properties, ...ours }, (error) => {
      if (error) reject(error);
      else if (returned.get(queue) === before) resolve();
      else reject(new Error("the queue does not exist"));
    });
  });
}

/** On a channel of its own, because a refusal closes the channel. */
async function declareAside(
  connection: ChannelModel,
  queue: Queue,
): Promise<void> {
  const channel = await connection.createChannel();
  await declare(channel.on("error", () => {}), queue);
  await channel.close();
}

/** The host and port, and never the password. */
function addressOf(url: RabbitMqOptions["url"]): string {
  if (typeof url === "string" && !URL.canParse(url)) {
    throw new TypeError("url must look like amqp://user:password@host:5672");
  }
  const { protocol = "", hostname = "localhost", port } =
    typeof url === "string" ? new URL(url) : url;
  return `${hostname}:${port || (protocol.startsWith("amqps") ? 5671 : 5672)}`;
}
