// SPDX-License-Identifier: MIT

// Lets one reader at a time into a DLQ, before any of them takes a letter.
//
// The lock is an exclusive queue, which RabbitMQ deletes when its owner goes.
// Other clients know of no lock, and some users may not declare one. So a
// reader also waits until the DLQ has no consumer.
//
// When a node crashes, RabbitMQ keeps its exclusive queues, and goes on counting
// its consumers, until it is back. A note to such a lock is nacked. We then do
// without the lock, and overlook the one consumer that its owner had.

import { noop, sleep } from "../../transport/session.ts";
import { NackedError } from "../client/confirms.ts";
import {
  ACCESS_REFUSED,
  codeOf,
  PRECONDITION_FAILED,
  RESOURCE_LOCKED,
} from "../client/errors.ts";
import { aside } from "../client/queues.ts";
import type { Access } from "./access.ts";
import { countOf } from "./counts.ts";
import { notify } from "./publish.ts";

const PATIENCE_MS = 5000;
const LOCK = {
  exclusive: true,
  durable: false,
  // No policy can then make it nack a note.
  arguments: { "x-queue-type": "classic", "x-overflow": "drop-head" },
};

/** What we send to the lock's owner. A watch obeys "make way". */
type Note = "make way" | "ping";

type State = "ours" | "not ours" | "forbidden" | "node down";

interface Turn {
  letters: number;
  /** Consumers that RabbitMQ counts, though their node is down. */
  deadConsumers: number;
}

export class BusyError extends Error {
  constructor(dlq: string) {
    const who = "another reader, replay or purge";
    super(`close dlq first: ${who} holds the letters in ${dlq}`);
  }
}

export class DlqLock {
  readonly #access: Access;
  readonly #name: string;
  readonly #note: Note;
  #state: State = "not ours";

  constructor(access: Access, note: Note) {
    this.#note = note;
    this.#access = access;
    this.#name = `${access.dlq}.lock`;
  }

  /** Resolves once nobody else is reading the letters. */
  async claim(): Promise<Turn> {
    const { connection, dlq, type, session: { signal } } = this.#access;
    for (const end = Date.now() + PATIENCE_MS; Date.now() < end;) {
      if (this.#state !== "ours") this.#state = await this.#tryLock();
      // With no lock, only chance keeps apart those who start together.
      if (this.#state !== "ours") await sleep(Math.random() * 300, signal);
      signal.throwIfAborted();
      if (this.#state === "not ours") continue;
      const queue = await countOf(connection, dlq);
      if (!queue) throw new Error(`${dlq} was deleted`);
      const dead = this.#state === "node down" && type === "quorum" ? 1 : 0;
      const { messageCount: letters, consumerCount: deadConsumers } = queue;
      if (deadConsumers <= dead) return { letters, deadConsumers };
      await this.release(); // Or that consumer could pass for ours.
      await sleep(100, signal);
    }
    throw new BusyError(dlq);
  }

  /** Calls `listener` when another reader asks us to make way. */
  async onRequest(listener: () => void): Promise<void> {
    if (this.#state !== "ours") return;
    const channel = await this.#access.connection.createChannel();
    await channel.on("error", noop).consume(this.#name, (note) => {
      if (!note) channel.close().catch(noop); // We have released the lock.
      else if (note.properties.messageId === "make way") listener();
    }, { noAck: true }).catch((error) => {
      if (codeOf(error) !== ACCESS_REFUSED) throw error;
    });
  }

  /** Closing the connection does this too. */
  async release(): Promise<void> {
    if (this.#state !== "ours") return;
    await aside(this.#access.connection, (c) => c.deleteQueue(this.#name));
    this.#state = "not ours";
  }

  async #tryLock(): Promise<State> {
    const { connection } = this.#access;
    try {
      await aside(connection, (c) => c.assertQueue(this.#name, LOCK));
      return "ours";
    } catch (error) {
      const code = codeOf(error);
      if (code === RESOURCE_LOCKED) return await this.#askOwner();
      // The user may declare no queue, or the virtual host has room for none.
      if (code !== ACCESS_REFUSED && code !== PRECONDITION_FAILED) throw error;
      return "forbidden";
    }
  }

  /** A lock that is being released nacks a note too, so we send many. */
  async #askOwner(): Promise<State> {
    const { connection, log, session: { signal } } = this.#access;
    // From 4.3, RabbitMQ leaves its letters with a dead consumer for a minute.
    const { version } = connection.connection.serverProperties;
    const seconds = /^(3|4\.[0-2])\./.test(version) ? 5 : 65;
    for (let nacks = 1; await this.#isNacked(); nacks++) {
      if (this.#state === "node down" || nacks > 4 * seconds) {
        return "node down";
      }
      if (nacks === 3) {
        log.warn(
          `${this.#name} is on a node that is down: waiting ${seconds} s`,
        );
      }
      await sleep(250, signal);
      signal.throwIfAborted();
    }
    return "not ours";
  }

  #isNacked(): Promise<boolean> {
    return notify(this.#access, this.#name, this.#note)
      .then(() => false, (error) => error instanceof NackedError);
  }
}
