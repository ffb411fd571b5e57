// SPDX-License-Identifier: MIT

// Lets one reader at a time into a DLQ, before any of them takes a letter.
//
// The lock is an exclusive queue. Other clients know of no lock, and some users
// may not declare one. So a reader also waits until the DLQ has no consumer.
//
// When a node crashes, RabbitMQ goes on counting its consumers until it is back.
// If the lock shows that its owner's node is down, we do without the lock, and
// overlook the one consumer that the owner had.

import { noop, sleep } from "../../transport/session.ts";
import { NackedError } from "../client/confirms.ts";
import { ACCESS_REFUSED, codeOf, RESOURCE_LOCKED } from "../client/errors.ts";
import { declareExclusive, secondsToTakeBack } from "../client/exclusive.ts";
import { aside, find } from "../client/queues.ts";
import type { Access } from "./access.ts";
import { countOf } from "./counts.ts";
import { notify } from "./publish.ts";

const PATIENCE_MS = 5000;
/** A watch that is going round the letters must finish before it makes way. */
const PATIENCE_WITH_A_WATCH_MS = 300_000;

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
    super(
      `another reader holds the letters in ${dlq}. It may be a replay or a ` +
        "purge, a pump-dlq watch that can't make way, a sample's dlq or another " +
        "client, or a reader on a node that is down",
    );
  }
}

export class DlqLock {
  readonly #access: Access;
  readonly #name: string;
  /** A second exclusive queue, which shows that the lock's owner is a watch. */
  readonly #sign: string;
  readonly #note: Note;
  #state: State = "not ours";
  #showsSign = false;
  #noteArrived = false;

  constructor(access: Access, note: Note) {
    this.#note = note;
    this.#access = access;
    this.#name = `${access.dlq}.lock`;
    this.#sign = `${this.#name}.watch`;
  }

  /** Resolves once nobody else is reading the letters. */
  async claim(): Promise<Turn> {
    const { connection, dlq, type, session: { signal } } = this.#access;
    const start = Date.now();
    for (let end = start + PATIENCE_MS; Date.now() < end;) {
      if (this.#state !== "ours") this.#state = await this.#tryLock();
      // Readers that do without the lock must not all count at the same moment.
      if (this.#state !== "ours") await sleep(Math.random() * 300, signal);
      signal.throwIfAborted();
      if (this.#state === "not ours") {
        const mayWait = Date.now() - start < PATIENCE_WITH_A_WATCH_MS;
        if (mayWait && await this.#isMakingWay()) {
          end = Date.now() + PATIENCE_MS;
        }
        continue;
      }
      const queue = await countOf(connection, dlq);
      if (!queue) throw new Error(`${dlq} was deleted`);
      const dead = this.#state === "node down" && type === "quorum" ? 1 : 0;
      const { messageCount: letters, consumerCount: deadConsumers } = queue;
      if (deadConsumers <= dead) return { letters, deadConsumers };
      // Another client is reading. If we kept the lock and our node crashed,
      // the next reader would take that client's consumer for our dead one.
      await this.release();
      await sleep(100, signal);
    }
    throw new BusyError(dlq);
  }

  /** For a watch that has the lock: calls `listener` when asked to make way. */
  async onRequest(listener: () => void): Promise<void> {
    if (this.#state !== "ours") return;
    const { connection } = this.#access;
    const channel = await connection.createChannel();
    try {
      await channel.on("error", noop).consume(this.#name, (note) => {
        if (!note) channel.close().catch(noop); // We have released the lock.
        else if (note.properties.messageId === "make way") listener();
      }, { noAck: true });
    } catch (error) {
      if (codeOf(error) === ACCESS_REFUSED) return;
      throw error;
    }
    this.#showsSign = await declareExclusive(connection, this.#sign) === "ours";
  }

  /** Closing the connection does this too. */
  async release(): Promise<void> {
    if (this.#state !== "ours") return;
    await aside(this.#access.connection, async (channel) => {
      if (this.#showsSign) await channel.deleteQueue(this.#sign);
      await channel.deleteQueue(this.#name);
    });
    this.#showsSign = false;
    this.#state = "not ours";
  }

  async #tryLock(): Promise<State> {
    const state = await declareExclusive(this.#access.connection, this.#name);
    return state === "not ours" ? await this.#askOwner() : state;
  }

  /** Whether the owner is a watch, which has been asked to make way. */
  async #isMakingWay(): Promise<boolean> {
    if (this.#note !== "make way" || !this.#noteArrived) return false;
    return await find(this.#access.connection, this.#sign)
      .then(() => false, (error) => codeOf(error) === RESOURCE_LOCKED);
  }

  /** A lock that is being released nacks a note too, so we send many. */
  async #askOwner(): Promise<State> {
    const { connection, log, session: { signal } } = this.#access;
    const seconds = secondsToTakeBack(connection);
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

  async #isNacked(): Promise<boolean> {
    const refusal = await notify(this.#access, this.#name, this.#note)
      .catch((error) => error);
    this.#noteArrived = !refusal;
    return refusal instanceof NackedError;
  }
}
