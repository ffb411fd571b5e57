// SPDX-License-Identifier: MIT

// Lets one reader at a time into a DLQ, before any of them takes a letter.
//
// The lock is an exclusive queue, which RabbitMQ deletes when its owner goes.
// The samples' viewer knows of no lock, and some users may not declare one. So
// every reader also waits until the DLQ has no consumer.

import type { Channel, ChannelModel } from "amqplib";
import { noop, sleep } from "../../transport/session.ts";
import {
  ACCESS_REFUSED,
  codeOf,
  PRECONDITION_FAILED,
  RESOURCE_LOCKED,
} from "../client/errors.ts";
import { aside, find } from "../client/queues.ts";

const PATIENCE_MS = 5000;
const LOCK = {
  exclusive: true,
  durable: false,
  arguments: { "x-queue-type": "classic", "x-max-length": 1 },
};

export class BusyError extends Error {
  constructor(dlq: string) {
    super(
      "close dlq first: another reader, replay or purge holds the letters " +
        `in ${dlq}`,
    );
  }
}

/** Our own last consumer may linger for a moment, so we ask several times. */
const ALONE_TRIES = 10;

/** Throws if someone who has no lock has started to read just as we did. */
export async function checkAlone(
  channel: Channel,
  dlq: string,
  ourConsumers: number,
): Promise<void> {
  for (let tries = 0; tries < ALONE_TRIES; tries++) {
    const { consumerCount } = await channel.checkQueue(dlq);
    if (consumerCount <= ourConsumers) return;
    await sleep(100);
  }
  throw new BusyError(dlq);
}

export class DlqLock {
  readonly name: string;
  readonly #connection: ChannelModel;
  readonly #dlq: string;
  #state: "free" | "ours" | "forbidden" = "free";

  constructor(connection: ChannelModel, dlq: string) {
    this.name = `${dlq}.lock`;
    this.#connection = connection;
    this.#dlq = dlq;
  }

  /**
   * Resolves with the number of letters, once nobody else is reading them.
   * `knock` is called while someone else has the lock.
   */
  async claim(signal: AbortSignal, knock: () => unknown): Promise<number> {
    for (const end = Date.now() + PATIENCE_MS; Date.now() < end;) {
      if (this.#state === "free") await this.#tryLock();
      if (this.#state === "free") await knock();
      // With no lock, only chance keeps apart those who start together.
      if (this.#state === "forbidden") await sleep(Math.random() * 300, signal);
      signal.throwIfAborted();
      if (this.#state !== "free") {
        const queue = await find(this.#connection, this.#dlq);
        if (!queue?.consumerCount) return queue?.messageCount ?? 0;
      }
      await sleep(100, signal);
    }
    throw new BusyError(this.#dlq);
  }

  /** Calls `listener` when another reader asks for a turn. */
  async onKnock(listener: () => void): Promise<void> {
    if (this.#state !== "ours") return;
    const channel = await this.#connection.createChannel();
    channel.on("error", noop);
    // RabbitMQ cancels this consumer when we release the lock.
    const hear = (knock: unknown): unknown =>
      knock ? listener() : channel.close().catch(noop);
    await channel.consume(this.name, hear, { noAck: true }).catch((error) => {
      if (codeOf(error) !== ACCESS_REFUSED) throw error;
    });
  }

  /** Closing the connection does this too. */
  async release(): Promise<void> {
    if (this.#state !== "ours") return;
    await aside(this.#connection, (channel) => channel.deleteQueue(this.name));
    this.#state = "free";
  }

  async #tryLock(): Promise<void> {
    try {
      await aside(this.#connection, (c) => c.assertQueue(this.name, LOCK));
      this.#state = "ours";
    } catch (error) {
      const code = codeOf(error);
      if (code === RESOURCE_LOCKED) return;
      // The user may declare no queue, or the virtual host has room for none.
      if (code !== ACCESS_REFUSED && code !== PRECONDITION_FAILED) throw error;
      this.#state = "forbidden";
    }
  }
}
