// SPDX-License-Identifier: MIT

// One AMQP connection, whose socket never outlives it.

import amqplib, {
  type ChannelModel,
  type Options,
  type SocketOptions,
} from "amqplib";
import { noop, within } from "../../transport/session.ts";
import { connectError } from "./errors.ts";
import { keepHeaderBytes } from "./headers.ts";

export interface Address {
  /** Goes straight to amqplib. */
  url: string | Options.Connect;
  /** Goes straight to amqplib: TLS, credentials, timeouts. */
  socket?: SocketOptions;
}

// Without noDelay, a publish that follows an ack waits some 40 ms.
const SOCKET = { noDelay: true, timeout: 7000 };
const GOODBYE_MS = 500;

export class Link {
  readonly opened: Promise<ChannelModel>;
  /** Why RabbitMQ has stopped reading what we publish, while it has. */
  alarm?: string;
  #connection?: ChannelModel;
  readonly #cut = new AbortController();

  /** Aborts when the socket is gone. Until then, it destroys the socket. */
  readonly signal: AbortSignal = this.#cut.signal;

  constructor(address: Address) {
    this.opened = this.#open(address);
  }

  /** The largest frame that both sides have agreed on. Headers must fit one. */
  get frameMax(): number {
    return Object(this.#connection?.connection).frameMax;
  }

  /** The seconds between heartbeats that both sides have agreed on, or 0. */
  get heartbeat(): number {
    return Object(this.#connection?.connection).heartbeat;
  }

  /** Says goodbye, but doesn't wait long for an answer. */
  async close(): Promise<void> {
    const goodbye = this.#connection?.close();
    if (goodbye) await within(GOODBYE_MS, goodbye).catch(noop);
    this.#cut.abort();
  }

  async #open({ url, socket }: Address): Promise<ChannelModel> {
    const options = { ...SOCKET, ...socket, signal: this.signal };
    try {
      this.#connection = await amqplib.connect(url, options);
    } catch (error) {
      this.#cut.abort();
      throw connectError(error);
    }
    keepHeaderBytes(this.#connection);
    gatherWrites(this.#connection);
    return this.#connection
      .on("error", noop) // "close" follows, with the error.
      .on("blocked", (reason) => this.alarm = reason)
      .on("unblocked", () => this.alarm = undefined)
      // amqplib only half-closes the socket, and a stalled broker never answers.
      .on("close", () => this.#cut.abort());
  }
}

/** amqplib would make a system call for each frame, such as each ack. */
function gatherWrites({ connection }: ChannelModel): void {
  const { muxer, stream } = Object(connection);
  const { _readIncoming: writeFrames } = muxer;
  muxer._readIncoming = () => {
    stream.cork();
    writeFrames.call(muxer);
    stream.uncork();
  };
}
