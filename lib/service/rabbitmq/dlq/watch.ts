// SPDX-License-Identifier: MIT

// Shows a DLQ's letters, and follows new ones. To hear of a new letter we must
// hold all those before it. A pass renews them first, so that going back when
// we leave is the only delivery that they have used.
//
// When a status or a list knocks, we let go of them until it has finished.

import type { Channel } from "amqplib";
import { asText, type Envelope } from "../../envelope.ts";
import { dlqOf } from "../../transport/contract.ts";
import type { Named } from "../../transport/options.ts";
import { Queue } from "../../transport/queue.ts";
import { noop, type Session, sleep } from "../../transport/session.ts";
import { channelFor } from "../client/connection.ts";
import type { DlqAccess, PreparedPass } from "./access.ts";
import { BusyError, checkAlone } from "./lock.ts";
import { TIMEOUT_REMEDY } from "../client/errors.ts";
import { Letter } from "./letter.ts";
import { find } from "../client/queues.ts";

/** How many letters one consumer holds. Then we add another. */
const PAGE = 2000;
/** Time for the reader that knocked to take the lock. */
const MAKE_WAY_MS = 1000;
/** How often we make sure that no reader without a lock shares our letters. */
const CHECK_MS = 2000;

export class DlqWatch {
  readonly #session: Session;
  readonly #access: DlqAccess;
  readonly #named: Named;
  readonly #dlq: string;
  readonly #show: (letter: Envelope) => Promise<void>;
  /** How often each letter has been shown: twins are each shown once. */
  readonly #shown = new Map<string, number>();
  /** How often each has been met since we last began at the top. */
  #met = new Map<string, number>();
  #wake = new AbortController();

  constructor(
    session: Session,
    access: DlqAccess,
    named: Named,
    show: (letter: Envelope) => Promise<void>,
  ) {
    this.#session = session;
    this.#access = access;
    this.#named = named;
    this.#dlq = dlqOf(named.topic);
    this.#show = show;
    session.signal.addEventListener("abort", () => this.#wake.abort());
  }

  /** Resolves once it is our turn, or the DLQ is found to be missing. */
  async start(notice: () => void): Promise<void> {
    const first = await this.#prepare();
    const session = this.#session;
    session.work(() => this.#follow(first, notice).catch(session.lose));
  }

  async #follow(
    prepared: PreparedPass | undefined,
    notice: () => void,
  ): Promise<void> {
    const { signal } = this.#session;
    while (!signal.aborted) {
      if (prepared) {
        this.#met = new Map();
        await prepared.pass.run();
        if (signal.aborted) return;
        this.#met = new Map();
        await this.#holdUntilKnock();
        await this.#access.ask(this.#access.lock.release());
      } else {
        try {
          notice();
        } catch (error) {
          return this.#session.fail(error);
        }
      }
      await sleep(prepared ? MAKE_WAY_MS : 250, signal);
      prepared = await this.#prepareInTurn();
    }
  }

  async #prepare(): Promise<PreparedPass | undefined> {
    const access = this.#access;
    this.#session.signal.throwIfAborted();
    if (!await access.ask(find(access.connection, this.#dlq))) return;
    const pass = {
      limit: Infinity,
      filtered: false,
      enough: () => false,
      choose: (letter: Envelope) => this.#showOnce(letter).then(() => false),
    };
    return await access.ask(access.prepare({ pass }));
  }

  async #prepareInTurn(): Promise<PreparedPass | undefined> {
    for (let said = false;; said = true) {
      try {
        return await this.#prepare();
      } catch (error) {
        if (!(error instanceof BusyError)) throw error;
      }
      if (said) continue;
      this.#named.log.warn(`paused while another reader has ${this.#dlq}`);
    }
  }

  async #holdUntilKnock(): Promise<void> {
    const [session, access] = [this.#session, this.#access];
    const channel = await access.ask(channelFor(session, access.connection));
    const arrived = new Queue<Letter>();
    let [consumers, taken, knocked] = [0, 0, false];
    try {
      await access.ask(access.lock.onKnock(() => {
        knocked = true;
        this.#wake.abort();
      }));
      while (!knocked && !session.signal.aborted) {
        if (taken === consumers * PAGE) {
          consumers++;
          await access.ask(this.#addConsumer(channel, arrived));
        } else if (arrived.size > 0) {
          taken++;
          await this.#showOnce(arrived.shift()!.shown())
            .catch((error) => session.fail(error));
        } else if (await this.#staysQuiet()) {
          await access.ask(checkAlone(channel, this.#dlq, consumers));
        }
      }
    } finally {
      await access.ask(channel.close()).catch(noop);
    }
  }

  async #staysQuiet(): Promise<boolean> {
    this.#wake = new AbortController();
    await sleep(CHECK_MS, this.#wake.signal);
    return !this.#wake.signal.aborted;
  }

  async #addConsumer(channel: Channel, arrived: Queue<Letter>): Promise<void> {
    await channel.prefetch(PAGE);
    await channel.consume(this.#dlq, (message) => {
      if (!message) {
        const why = `${this.#dlq} was deleted or moved, or ${TIMEOUT_REMEDY}`;
        return this.#session.lose(new Error(why));
      }
      arrived.push(new Letter(this.#named.topic, message));
      this.#wake.abort();
    });
  }

  async #showOnce(letter: Envelope): Promise<void> {
    const { RejectionTimestamp: time, ReplayCount: replays } = letter.headers;
    const key = `${letter.id} ${asText(time)} ${asText(replays)}`;
    const met = (this.#met.get(key) ?? 0) + 1;
    this.#met.set(key, met);
    if (met <= (this.#shown.get(key) ?? 0)) return;
    this.#shown.set(key, met);
    await this.#show(letter);
  }
}
