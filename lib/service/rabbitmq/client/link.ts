// SPDX-License-Identifier: MIT

// One AMQP connection, to the first node that answers. Its socket never
// outlives it.

import amqplib, { type ChannelModel, type SocketOptions } from "amqplib";
import { errorText } from "../../report.ts";
import { noop, within } from "../../transport/session.ts";
import { connectError, refusalIn } from "./errors.ts";
import { keepHeaderBytes } from "./headers.ts";
import type { Node } from "./nodes.ts";

export interface Dialling {
  /** In the order in which to try them. */
  nodes: Node[];
  socket?: SocketOptions;
  onOpen(node: Node): void;
  /** The node could not be reached, or has dropped the connection. */
  onFailure(node: Node): void;
  /** The node says nothing at all, not even that it has gone. */
  onSilence(node: Node): void;
}

/** How long we wait for an answer from RabbitMQ. */
export const PATIENCE_MS = 30_000;

// Without noDelay, a publish that follows an ack waits some 40 ms.
const SOCKET = { noDelay: true, timeout: 7000 };
const GOODBYE_MS = 500;
const TICKS = 15;

export class Link {
  readonly opened: Promise<ChannelModel>;
  /** The one that it is connected to. */
  node?: Node;
  /** Why RabbitMQ has stopped reading what we publish, while it has. */
  alarm?: string;
  /** Why it has closed, unless we closed it. */
  failure?: Error;
  #connection?: ChannelModel;
  #isClosing = false;
  #quietTicks = 0;
  readonly #cut = new AbortController();

  /** Aborts when the socket is gone. Until then, it destroys the socket. */
  readonly signal: AbortSignal = this.#cut.signal;

  constructor(dialling: Dialling) {
    this.opened = this.#open(dialling);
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
    this.#isClosing = true;
    const goodbye = this.#connection?.close();
    if (goodbye) await within(GOODBYE_MS, goodbye).catch(noop);
    this.#cut.abort();
  }

  /** Whether it has read nothing for 6 s. A live receiver reads every 3 s. */
  get isQuiet(): boolean {
    return this.#quietTicks >= 3;
  }

  /** Fails all that waits on it, with no goodbye. */
  giveUp(): void {
    const { stream } = Object(this.#connection?.connection);
    stream.destroy(new Error(`${this.node!.address} has stopped answering`));
  }

  async #open(dialling: Dialling): Promise<ChannelModel> {
    const connection = this.#connection = await this.#connect(dialling);
    const node = this.node!;
    keepHeaderBytes(connection);
    gatherWrites(connection);
    const watching = this.#watchForSilence(() => dialling.onSilence(node));
    this.signal.addEventListener("abort", () => clearInterval(watching));
    dialling.onOpen(node);
    return connection
      .on("error", noop) // "close" follows, with the error.
      .on("blocked", (reason) => this.alarm = reason)
      .on("unblocked", () => this.alarm = undefined)
      .on("close", (error) => {
        // amqplib only half-closes the socket, which a stalled node never ends.
        this.#cut.abort();
        if (this.#isClosing) return;
        this.failure = error;
        dialling.onFailure(node);
        if (errorText(error) === "Heartbeat timeout") dialling.onSilence(node);
      });
  }

  /** A refusal tells more than a node that is down, so that is what it throws. */
  async #connect(
    { nodes, socket, onFailure }: Dialling,
  ): Promise<ChannelModel> {
    const errors: unknown[] = [];
    for (const node of nodes) {
      try {
        // This calls any getter, which may have a new secret, or may throw.
        const options = { ...SOCKET, ...socket, signal: this.signal };
        const connection = await amqplib.connect(node.options, options);
        this.node = node;
        node.hasWorked = true;
        return connection;
      } catch (error) {
        errors.push(connectError(error, node));
        if (this.signal.aborted) break;
        onFailure(node);
      }
    }
    this.#cut.abort();
    throw errors.find(refusalIn) ?? errors.at(-1);
  }

  /**
   * Heartbeats take minutes to show that a node hangs. So while a request
   * awaits its answer, the node must send something, if only a heartbeat. This
   * counts ticks, so that a handler that blocks the process uses up only one.
   */
  #watchForSilence(onSilence: () => void): NodeJS.Timeout {
    const insides = Object(this.#connection!.connection);
    let [bytesBefore, awaitedTicks] = [0, 0];
    return setInterval(() => {
      const { bytesRead } = insides.stream;
      this.#quietTicks = bytesRead === bytesBefore ? this.#quietTicks + 1 : 0;
      bytesBefore = bytesRead;
      const isAwaited = !this.alarm && insides.channels.some(awaitsAnswer);
      awaitedTicks = isAwaited ? awaitedTicks + 1 : 0;
      if (Math.min(this.#quietTicks, awaitedTicks) === TICKS) onSilence();
    }, PATIENCE_MS / TICKS).unref();
  }
}

/** For a place in amqplib's list of channels, which may be empty. */
function awaitsAnswer(place: unknown): boolean {
  const { reply, unconfirmed } = Object(Object(place).channel);
  return Boolean(reply) || unconfirmed?.length > 0;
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
