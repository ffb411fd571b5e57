// SPDX-License-Identifier: MIT

// Lets one reader at a time into a DLQ, before any of them takes a letter.
//
// The lock is an exclusive queue. Other clients know of no lock, and some users
// may not declare one. So a reader also waits until the DLQ has no consumer.
//
// When a node crashes, RabbitMQ goes on counting its consumers until it is back.
// If the lock shows that its owner's node is down, we do without the lock, and
// overlook the one consumer that the owner had.

import { errorText } from "../../report.ts";
import { noop, sleep, within } from "../../transport/session.ts";
import { NackedError } from "../client/confirms.ts";
import { ACCESS_REFUSED, codeOf, RESOURCE_LOCKED } from "../client/errors.ts";
import { declareExclusive, secondsToTakeBack } from "../client/exclusive.ts";
import { aside, find } from "../client/queues.ts";
import type { Access } from "./access.ts";
import { countOf } from "./counts.ts";
import { askLength, tellLength } from "./length.ts";
import { notify } from "./publish.ts";

const PATIENCE_MS = 5000;
/** A watch that is going round the letters must finish before it makes way. */
const PATIENCE_WITH_A_WATCH_MS = 300_000;
const SAY_AFTER_MS = 2000;
const LENGTH_TRIES = 6;

type Note = "ping" | "make way";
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

const waitingForWatch = (dlq: string): string =>
  `waiting up to 5 minutes for a pump-dlq watch to let go of ${dlq}: it is ` +
  "going round the letters, or is suspended";

export class DlqLock {
  readonly #access: Access;
  readonly #name: string;
  /** A second exclusive queue, which shows that the lock's owner is a watch. */
  readonly #sign: string;
  readonly #onRequest?: () => void;
  #state: State = "not ours";
  #showsSign = false;
  #noteArrived = false;

  /** A watch gives `onRequest`, which is called when it should make way. */
  constructor(access: Access, onRequest?: () => void) {
    this.#onRequest = onRequest;
    this.#access = access;
    this.#name = `${access.dlq}.lock`;
    this.#sign = `${this.#name}.watch`;
  }

  /** Whether it does without the lock, which is on a node that is down. */
  get isLost(): boolean {
    return this.#state === "node down";
  }

  /** Resolves once nobody else is reading the letters. */
  async claim(): Promise<Turn> {
    const { dlq, log, session: { signal } } = this.#access;
    const start = Date.now();
    let hasSaid = false;
    for (let end = start + PATIENCE_MS; Date.now() < end;) {
      const wasLost = this.isLost;
      if (this.#state !== "ours") this.#state = await this.#tryLock();
      if (this.isLost && !wasLost) end = Date.now() + PATIENCE_MS;
      // Readers that do without the lock must not all count at the same moment.
      if (this.#state !== "ours") await sleep(Math.random() * 300, signal);
      signal.throwIfAborted();
      if (this.#state === "not ours") {
        const waited = Date.now() - start;
        if (waited < PATIENCE_WITH_A_WATCH_MS && await this.#isMakingWay()) {
          end = Date.now() + PATIENCE_MS;
          if (waited > SAY_AFTER_MS && !hasSaid) log.warn(waitingForWatch(dlq));
          hasSaid = waited > SAY_AFTER_MS;
        }
        continue;
      }
      const turn = await this.#countIfUnread();
      this.#access.length = turn?.letters;
      if (turn) return turn;
      // Another client is reading. If we kept the lock and our node crashed,
      // the next reader would take that client's consumer for our dead one.
      await this.release();
      await sleep(100, signal);
    }
    throw new BusyError(dlq);
  }

  /** Counts the letters, whoever has the lock, and asks nobody to make way. */
  async length(): Promise<number> {
    const { dlq, session: { signal } } = this.#access;
    let why: string | undefined;
    for (let tries = 0; tries < LENGTH_TRIES; tries++) {
      // RabbitMQ takes its time over a queue whose node is down.
      if (await within(1000, this.#exists(this.#name)).catch(() => true)) {
        try {
          return await askLength(this.#access, this.#name);
        } catch (error) {
          why = errorText(error);
        }
        this.#state = await this.#askOwner("ping");
      }
      const turn = await this.#countIfUnread();
      if (turn) return turn.letters;
      await sleep(500, signal);
      signal.throwIfAborted();
    }
    if (!why) throw new BusyError(dlq);
    throw new Error(
      `a reader holds the letters in ${dlq}, and we can't ask it how many: ${why}`,
    );
  }

  async #countIfUnread(): Promise<Turn | undefined> {
    const { connection, dlq, type } = this.#access;
    const queue = await countOf(connection, dlq);
    if (!queue) throw new Error(`${dlq} was deleted`);
    const dead = this.isLost && type === "quorum" ? 1 : 0;
    const { messageCount: letters, consumerCount: deadConsumers } = queue;
    if (deadConsumers <= dead) return { letters, deadConsumers };
  }

  /** Hears notes until the lock is released. A watch shows that it does. */
  async #listen(): Promise<void> {
    const { connection } = this.#access;
    const channel = await connection.createChannel();
    try {
      await channel.on("error", noop).consume(this.#name, (note) => {
        if (!note) channel.close().catch(noop); // We have released the lock.
        else if (note.properties.messageId === "make way") this.#onRequest?.();
        else tellLength(this.#access, note);
      }, { noAck: true });
    } catch (error) {
      if (codeOf(error) === ACCESS_REFUSED) return;
      throw error;
    }
    if (!this.#onRequest) return;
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
    if (state === "ours") await this.#listen();
    if (state !== "not ours") return state;
    return await this.#askOwner(this.#onRequest ? "ping" : "make way");
  }

  /** Whether the owner is a watch, which has been asked to make way. */
  async #isMakingWay(): Promise<boolean> {
    if (this.#onRequest || !this.#noteArrived) return false;
    return await this.#exists(this.#sign);
  }

  /** For another connection's exclusive queue. */
  #exists(queue: string): Promise<boolean> {
    return find(this.#access.connection, queue)
      .then(() => false, (error) => codeOf(error) === RESOURCE_LOCKED);
  }

  /** A lock that is being released nacks a note too, so we send many. */
  async #askOwner(note: Note): Promise<State> {
    const { connection, log, session: { signal } } = this.#access;
    const seconds = secondsToTakeBack(connection);
    for (let nacks = 1; await this.#isNacked(note); nacks++) {
      if (this.isLost || nacks > 4 * seconds) {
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

  async #isNacked(note: Note): Promise<boolean> {
    const refusal = await notify(this.#access, this.#name, note)
      .catch((error) => error);
    this.#noteArrived = !refusal;
    return refusal instanceof NackedError;
  }
}
