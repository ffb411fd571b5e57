// SPDX-License-Identifier: MIT

// One pass over the letters that are in a DLQ.
//
// RabbitMQ can't browse a queue: to see a letter, we must take it. A classic
// queue takes it back unharmed. A quorum queue counts that as a delivery, and a
// policy that we can't read may drop the letter after a few. So there we renew
// each letter that stays: copy it to the back, then ack it. Once all have gone
// round, they are in their old order. We hold two hands at most, which is all
// that a kill can wear, and the next pass renews those first.

import type { Message } from "amqplib";
import type { Envelope } from "../../envelope.ts";
import { errorText, type Log } from "../../report.ts";
import { dlqOf } from "../../transport/contract.ts";
import type { Pass } from "../../transport/dead-letters.ts";
import { noop, type Session } from "../../transport/session.ts";
import { NackedError } from "../client/confirms.ts";
import { BusyError } from "./lock.ts";
import type { DlqReader } from "./reader.ts";
import type { DlqWriter } from "./writer.ts";
import { Letter, withRoute } from "./letter.ts";
import { unlessStalled } from "../client/link.ts";

const HAND = 200;
/** A hand that takes longer to choose from is too much to risk on a kill. */
const QUICK_MS = 100;
/** How long a pass that has been told to stop waits for each answer. */
const STALL_MS = 10_000;

export interface Task {
  pass: Pass;
  /** Without it the pass only looks, and chooses nothing. */
  removes?: boolean;
  replayOf?: (letter: Envelope) => Envelope;
}

export interface Tools {
  session: Session;
  topic: string;
  log: Log;
  reader: DlqReader;
  /** There is one if the pass renews or replays. */
  writer?: DlqWriter;
  renews: boolean;
}

/** The letters whose copies were not stored, and why. */
type Failures = Map<Letter, unknown>;

export class DlqPass {
  removed = 0;
  readonly #task: Task;
  readonly #tools: Tools;
  readonly #dlq: string;
  /** Once a letter has gone round, the rest must follow to keep the order. */
  #state: "in place" | "going round" | "finishing" = "in place";
  #handSize = HAND;
  #offered = 0;
  /** Letters of this hand that are to be purged, or whose copies are stored. */
  readonly #toAck: Letter[] = [];

  constructor(task: Task, tools: Tools) {
    this.#task = task;
    this.#tools = tools;
    this.#dlq = dlqOf(tools.topic);
    // Here we hold letters while the caller's condition runs, however slow.
    if (task.removes && task.pass.filtered) this.#handSize = 1;
  }

  async run(): Promise<void> {
    const { reader } = this.#tools;
    try {
      if (this.#wantsMore()) {
        await this.#ask(reader.readAhead(this.#nextSize()));
      }
      for (const letters of this.#hands()) {
        if (this.#task.removes) await this.#removeFrom(letters);
        else await this.#lookAt(letters);
        if (!this.#wantsMore() && this.#mayLeave([])) break;
        await this.#ask(reader.readAhead(this.#nextSize()));
      }
    } catch (error) {
      if (error instanceof BusyError) await this.#makeWay();
      throw error;
    } finally {
      await this.#ask(reader.close()).catch(noop);
    }
  }

  /** Yields hands for as long as the reader has one ready. */
  *#hands(): Generator<Letter[]> {
    const { reader, topic } = this.#tools;
    for (let hand = reader.nextHand(); hand; hand = reader.nextHand()) {
      yield hand.map((message) => new Letter(topic, message));
    }
  }

  /** Renews first, so that whatever the caller does can't wear these letters. */
  async #lookAt(letters: Letter[]): Promise<void> {
    const { limit, filtered } = this.#task.pass;
    const isLast = !filtered && this.#offered + letters.length >= limit;
    await this.#settle([], letters, isLast);
    for (const letter of letters) await this.#choose(letter);
  }

  async #removeFrom(letters: Letter[]): Promise<void> {
    const [leaving, staying]: Letter[][] = [[], []];
    const started = Date.now();
    for (const letter of letters) {
      (await this.#choose(letter) ? leaving : staying).push(letter);
    }
    const quick = Date.now() - started < QUICK_MS;
    this.#handSize = quick
      ? Math.min(2 * this.#handSize, HAND)
      : Math.ceil(this.#handSize / 4);
    await this.#settle(leaving, staying, false);
  }

  async #choose(letter: Letter): Promise<boolean> {
    if (!this.#wantsMore()) return false;
    this.#offered++;
    try {
      return await this.#task.pass.choose(letter.shown());
    } catch (error) {
      this.#tools.session.fail(error); // The letters are put in order first.
      return false;
    }
  }

  /** Stores the copies of one hand while the next arrives, and then acks it. */
  async #settle(
    leaving: Letter[],
    staying: Letter[],
    isLast: boolean,
  ): Promise<void> {
    const { reader } = this.#tools;
    const ends = (): boolean =>
      (isLast || !this.#wantsMore()) && this.#mayLeave(staying);
    const reading = ends() ? undefined : reader.readAhead(this.#nextSize());
    const read = Promise.allSettled([reading]);

    try {
      const refused = await this.#remove(leaving);
      this.removed += leaving.length - refused.length;
      staying = [...refused, ...staying];
      if (this.#tools.renews && !ends()) await this.#renewAll(staying, read);
    } finally {
      await this.#ask(read);
      await this.#ack();
    }
    await reading;
  }

  /** Resolves with the letters that must stay, since their replay failed. */
  async #remove(letters: Letter[]): Promise<Letter[]> {
    const { replayOf } = this.#task;
    const { session, topic } = this.#tools;
    if (!replayOf || letters.length === 0) {
      this.#toAck.push(...letters);
      return [];
    }
    const copies = letters.map((letter) => withRoute(replayOf(letter.shown())));
    const failed = await this.#store(topic, letters, copies);
    const [error] = failed.values();
    if (error) session.lose(notStored(topic, error));
    return [...failed.keys()];
  }

  /** If the DLQ is full, it makes room once the hand being `read` has come. */
  async #renewAll(letters: Letter[], read: Promise<unknown>): Promise<void> {
    while (letters.length > 0) {
      this.#noteGoingRound();
      const failed = await this.#renew(letters);
      if (failed.size === 0) return;
      const errors = [...failed.values()];
      const other = errors.find((error) => !(error instanceof NackedError));
      if (other) throw notStored(this.#dlq, other);
      await this.#ask(read);
      const madeRoom = await this.#ask(this.#tools.reader.makeRoom(HAND));
      if (!madeRoom) throw notStored(this.#dlq, errors[0]);
      letters = [...failed.keys()];
    }
  }

  #renew(letters: Letter[]): Promise<Failures> {
    const { mark } = this.#tools.reader;
    const copies = letters.map((letter) => letter.renewed(mark));
    return this.#store(this.#dlq, letters, copies);
  }

  async #store(
    queue: string,
    letters: Letter[],
    copies: Envelope[],
  ): Promise<Failures> {
    const renewing = queue === this.#dlq;
    const storing = this.#tools.writer!.store(queue, copies, { renewing });
    const failed: Failures = new Map();
    for (const [i, result] of (await this.#ask(storing)).entries()) {
      if (result.status === "fulfilled") this.#toAck.push(letters[i]);
      else failed.set(letters[i], result.reason);
    }
    return failed;
  }

  #ack(): Promise<void> {
    const messages = this.#toAck.splice(0).map(({ message }) => message);
    return this.#ask(this.#tools.reader.ack(messages));
  }

  /** Another reader has come. Letters that are worn must not simply go back. */
  async #makeWay(): Promise<void> {
    if (!this.#tools.renews) return;
    for (const letters of this.#hands()) {
      if (!letters.some(({ message }) => isWorn(message))) continue;
      await this.#renew(letters);
      await this.#ack();
    }
  }

  #noteGoingRound(): void {
    const { session, reader, log } = this.#tools;
    if (this.#state === "finishing") return;
    this.#state = "going round";
    if (!session.signal.aborted || reader.left <= HAND) return;
    this.#state = "finishing";
    log.info(`stopping, once the letters in ${this.#dlq} are back in order`);
  }

  #wantsMore(): boolean {
    return !this.#tools.session.signal.aborted && !this.#task.pass.enough();
  }

  /** Whether what we hold can just go back, with no harm to it or the order. */
  #mayLeave(staying: Letter[]): boolean {
    const { renews, reader } = this.#tools;
    if (!renews) return true;
    return this.#state === "in place" && !reader.ahead.some(isWorn) &&
      !staying.some(({ message }) => isWorn(message));
  }

  /** With a limit and no filter, we need take no more than the limit. */
  #nextSize(): number {
    const { limit, filtered } = this.#task.pass;
    if (!this.#wantsMore()) return HAND;
    const needed = filtered ? Infinity : limit - this.#offered;
    const exact = needed > 0 && this.#state === "in place";
    return exact ? Math.min(this.#handSize, needed) : this.#handSize;
  }

  #ask<T>(answer: Promise<T>): Promise<T> {
    return unlessStalled(answer, this.#tools.session.signal, STALL_MS);
  }
}

const isWorn = ({ fields }: Message): boolean => fields.redelivered;

function notStored(queue: string, cause: unknown): Error {
  const text =
    `a letter's copy was not stored in ${queue}, so the letter stays`;
  return new Error(`${text}: ${errorText(cause)}`, { cause });
}
