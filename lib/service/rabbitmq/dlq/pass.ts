// SPDX-License-Identifier: MIT

// One pass over the letters that are in a DLQ, a batch at a time.
//
// RabbitMQ can't browse a queue: to see a letter, we must take it. A quorum
// queue counts giving it back as a delivery, and a policy that we can't read may
// drop the letter after a few. So we renew each letter that stays: copy it to
// the back, then ack it. Once one has gone round all must follow, and then they
// are in their old order.
//
// A classic queue takes letters back unharmed, so a look there only holds them.
// A removal can't, since every letter that is held makes each ack slower.

import type { Envelope } from "../../envelope.ts";
import type { Pass } from "../../transport/pass.ts";
import { noop } from "../../transport/session.ts";
import { NackedError } from "../client/confirms.ts";
import { find, provision, sourceQueue } from "../client/queues.ts";
import { type Access, ask, FINISH_MS } from "./access.ts";
import { Letter, RENEWED_BY, withRoute } from "./letter.ts";
import type { DlqLock } from "./lock.ts";
import { checkMayPublish, store } from "./publish.ts";
import { Reader } from "./reader.ts";

const BATCH = 200;
/** A slow replay holds no letter for longer, or the consumer would time out. */
const HOLD_SECONDS = 10;

export interface Task extends Pass {
  /** Without it the pass only looks. */
  removes?: boolean;
  replayOf?: (letter: Envelope) => Envelope;
}

/** Resolves with how many letters it has removed. A failure ends the session. */
export async function makePass(
  access: Access,
  lock: DlqLock,
  task: Task,
): Promise<number> {
  const first = new DlqPass(access, task, { mayPostpone: true });
  await first.run(lock).catch(access.session.lose);
  if (!first.postponed) return first.removed;
  const second = new DlqPass(access, task, { mayPostpone: false });
  await second.run(lock).catch(access.session.lose);
  return second.removed;
}

class DlqPass {
  removed = 0;
  /** It only renews the letters, and leaves its task to a second pass. */
  postponed = false;
  readonly #access: Access;
  readonly #task: Task;
  readonly #renews: boolean;
  readonly #id = crypto.randomUUID().slice(0, 13);
  #mayPostpone: boolean;
  #reader!: Reader;
  /** Letters that have been taken, and not yet dealt with. */
  readonly #taken: Letter[] = [];
  /** Of the letters that were there at first, how many are yet to be taken. */
  #left = 0;
  /** How many messages it has taken that were not there at first. */
  #skipped = 0;
  #state: "in place" | "going round" | "stopping" = "in place";

  constructor(access: Access, task: Task, options: { mayPostpone: boolean }) {
    this.#access = access;
    this.#task = task;
    const isQuorum = access.type === "quorum";
    // A purge with no filter keeps nothing, so it works during an alarm too.
    this.#renews = task.removes ? task.filtered || !!task.replayOf : isQuorum;
    this.#mayPostpone = options.mayPostpone && isQuorum && task.filtered;
  }

  async run(lock: DlqLock): Promise<void> {
    const { dlq, session, log } = this.#access;
    await ask(session, this.#prepare(lock));
    // A look shows a batch once it is acked, so a crash there repeats nothing.
    let toShow: Letter[] = [];
    try {
      while (this.#left + this.#taken.length > 0) {
        if (this.#state === "in place" && !this.#wantsMore()) break;
        if (this.#taken.length === 0) await this.#take(this.#batchSize());
        const batch = this.#taken.splice(0, BATCH);
        if (this.#task.removes) await this.#removeFrom(batch);
        else {
          await this.#choose(toShow);
          await this.#keep(batch);
          toShow = batch;
        }
      }
      await ask(session, this.#reader.checkAlone(), FINISH_MS);
    } catch (error) {
      if (this.#state !== "in place") log.warn(`${dlq} may be out of order`);
      throw error;
    } finally {
      await ask(session, this.#reader.close(), FINISH_MS).catch(noop);
    }
    await this.#choose(toShow);
  }

  /** It takes no letter until it is alone, and can publish what it must. */
  async #prepare(lock: DlqLock): Promise<void> {
    const { topic, connection, log } = this.#access;
    const { replayOf } = this.#task;
    const { letters, deadConsumers } = await lock.claim();
    if (this.#renews) await checkMayPublish(this.#access);
    if (replayOf && letters > 0 && !await find(connection, topic)) {
      await provision(connection, [sourceQueue(topic)]);
      log.info(`created the queue ${topic}`);
    }
    this.#reader = await Reader.open(this.#access, deadConsumers);
    this.#left = letters;
  }

  #batchSize(): number {
    const { limit, pace } = this.#task;
    const sizes = [BATCH, Math.max(this.#left, this.#skipped)];
    if (this.#takesOldest()) {
      sizes.push(limit - this.removed, pace?.step ?? BATCH);
    } else if (pace && this.#wantsMore()) sizes.push(pace.rate * HOLD_SECONDS);
    return Math.min(...sizes);
  }

  /** Resolves with whether the DLQ had anything to give. */
  async #take(size: number): Promise<boolean> {
    const { topic, session } = this.#access;
    const messages = await ask(session, this.#reader.take(size), FINISH_MS);
    for (const message of messages) {
      // With a high priority, one that we have renewed can jump the queue.
      const isRenewed = message.properties.headers?.[RENEWED_BY] === this.#id;
      if (isRenewed || this.#left === 0) this.#skipped++;
      else {
        this.#taken.push(new Letter(topic, message));
        this.#left--;
      }
    }
    if (messages.length < size) this.#left = 0; // The rest may have expired.
    return messages.length > 0;
  }

  /** Takes letters off `unseen`, until it has chosen `most` to leave the DLQ. */
  async #choose(unseen: Letter[], most = Infinity): Promise<Set<Letter>> {
    const chosen = new Set<Letter>();
    try {
      while (unseen.length > 0 && chosen.size < most) {
        const letter = unseen.shift()!;
        // Finish a batch of the oldest even at Ctrl-C. If one of its letters
        // stayed, every other letter would have to be renewed behind it.
        if (!this.#wantsMore() && !this.#takesOldest()) break;
        if (await this.#task.choose(letter.shown())) chosen.add(letter);
      }
    } catch (error) {
      this.#access.session.fail(error); // The letters are put in order first.
    }
    return chosen;
  }

  async #removeFrom(batch: Letter[]): Promise<void> {
    // We hold these while the caller's condition runs, and it may crash. So if
    // the first batch has used up a delivery, we renew them all beforehand.
    if (this.#mayPostpone) this.postponed = batch.some(isRedelivered);
    this.#mayPostpone = false;
    const [unseen, staying] = [[...batch], new Set(batch)];
    do {
      const leaving = await this.#choose(unseen, this.#task.pace?.step);
      if (leaving.size > 0) await this.#replay(leaving);
      for (const letter of leaving) {
        this.#reader.ack(letter.message);
        staying.delete(letter);
      }
      this.removed += leaving.size;
      // Or a break would repeat all that has left this batch.
      if (this.#task.pace && unseen.length > 0) await this.#sendAcks();
    } while (unseen.length > 0 && this.#wantsMore());
    await this.#keep([...staying]);
  }

  #sendAcks(): Promise<void> {
    return ask(this.#access.session, this.#reader.ackNow(), FINISH_MS);
  }

  /** A letter whose copy is not stored is taken out of `leaving`. */
  async #replay(leaving: Set<Letter>): Promise<void> {
    const { topic, session } = this.#access;
    const { replayOf, pace } = this.#task;
    if (!replayOf) return;
    await pace?.wait(leaving.size);
    const copyOf = (letter: Letter) => withRoute(replayOf(letter.shown()));
    const failed = await store(this.#access, topic, [...leaving], copyOf);
    for (const [letter, error] of failed) {
      leaving.delete(letter);
      session.lose(error);
    }
  }

  async #keep(letters: Letter[]): Promise<void> {
    const { dlq, session, log } = this.#access;
    if (letters.length === 0 || !this.#renews) return;
    if (this.#state === "in place") this.#state = "going round";
    const isSlowToStop = session.signal.aborted && this.#left > BATCH;
    if (isSlowToStop && this.#state !== "stopping") {
      this.#state = "stopping";
      log.info(`stopping, once the letters in ${dlq} are back in order`);
    }
    const copyOf = (letter: Letter) => letter.renewed(this.#id);
    const failed = await store(this.#access, dlq, letters, copyOf);
    for (const letter of letters) {
      if (!failed.has(letter)) this.#reader.ack(letter.message);
    }
    const errors = [...failed.values()];
    if (errors.length === 0) return;
    // A length limit counts only what nobody holds, so taking more makes room.
    const other = errors.find(({ cause }) => !(cause instanceof NackedError));
    if (other || !await this.#take(BATCH)) throw other ?? errors[0];
    await this.#keep([...failed.keys()]);
  }

  #wantsMore(): boolean {
    const { aborted } = this.#access.session.signal;
    return !aborted && !this.postponed && !this.#task.enough();
  }

  /** Whether it removes letters as they come, and has renewed none. */
  #takesOldest(): boolean {
    const { removes = false, filtered } = this.#task;
    return removes && !filtered && this.#state === "in place";
  }
}

const isRedelivered = (letter: Letter): boolean =>
  letter.message.fields.redelivered;
