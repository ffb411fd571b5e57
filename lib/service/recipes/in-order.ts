// SPDX-License-Identifier: MIT

// When a message fails, it and every later message with its key are parked in
// SQLite, while other keys flow. Axon calls this a sequenced dead-letter queue.

import {
  Action,
  actionOf,
  type DeferMessageAction,
  DontAckAction,
  type Handler,
  type Message,
  throwIfAction,
} from "../actions.ts";
import type { PumpOptions } from "../pump.ts";
import {
  checkFunctions,
  checkOptions,
  checkWhole,
  running,
} from "../transport/options.ts";
import { orderedTopics } from "../transport/ordered.ts";
import { clone } from "../envelope.ts";
import { errorText, isAbort, type Log, textOf } from "../report.ts";
import { sleep } from "../transport/session.ts";
import { watchIfSlow } from "../slow.ts";
import { KeyGate } from "./key-gate.ts";
import { type Parkable, type Parked, Parking } from "./parking.ts";
import { Slots } from "./slots.ts";

export type { Parked };

export interface InOrderOptions<T> {
  /** The SQLite file. It belongs to this consumer alone. */
  path: string;
  /** Messages that give the same key stay in order. */
  key: (message: Message<T>) => string;
  /** The subscription's own, for a parked message is stored as bytes. */
  parse: PumpOptions<T>["parse"];
  /** The subscription's own too, if it has one. */
  tombstone?: PumpOptions<T>["tombstone"];
  /** The time between retries of every key, or 0 for none. Default: 60 s. */
  retryEvery?: number;
  /** Failures, the first included, before giving up. Default: no limit. */
  maxTries?: number;
  /** Past this, a message that needs parking is not acked. Default: 10,000. */
  maxParked?: number;
  /** Must store the message, or throw. Default: keep it in `deadLetters()`. */
  giveUp?: (letter: Parked) => unknown;
  log?: Log;
}

export interface InOrder<T> extends Handler<T> {
  /**
   * Works through a key, by default the next in turn, up to its first failure.
   */
  retry(key?: string): Promise<void>;
  /** How many messages are parked. */
  parked(): number;
  deadLetters(): Parked[];
  /** Parks the dead letters again, with fresh tries. Returns how many. */
  replay(): number;
  close(): Promise<void>;
}

/** It is stored, and can be acked. As an action, it passes every wrapper. */
class ParkAction extends Action {
  readonly pumpAction = "park";
}

const OPTIONS = [
  ...["path", "key", "parse", "retryEvery", "maxTries", "maxParked", "giveUp"],
  ...["tombstone", "log"],
];

export function inOrder<T>(
  handler: Handler<T>,
  options: InOrderOptions<T>,
): InOrder<T> {
  checkOptions("inOrder", options, OPTIONS);
  const { path, key: keyOf, parse, giveUp, maxTries = Infinity } = options;
  const { retryEvery = 60_000, maxParked = 10_000 } = options;
  const { tombstone } = options;
  checkFunctions({ handler, key: keyOf, parse });
  checkFunctions({ ...giveUp && { giveUp }, ...tombstone && { tombstone } });
  checkWhole("retryEvery", retryEvery);
  if (maxTries !== Infinity) checkWhole("maxTries", maxTries, 1);
  checkWhole("maxParked", maxParked, 1);
  const { log } = running(options);
  const parking = new Parking(path);
  const gate = new KeyGate();
  const slots = new Slots();
  const notBefore = new Map<string, number>(); // For a defer with a delay.
  const closing = new AbortController();
  const { signal } = closing;
  const topics = new Set<string>();
  orderedTopics.set(receive, topics);

  async function receive(message: Message<T>): Promise<void> {
    topics.add(message.topic);
    const envelope = clone(message.envelope); // The handler may change its own.
    const parkable = { id: message.id, topic: message.topic, envelope };
    const key = String(keyOf(message));
    await gate.pass(key, parkable, async () => {
      if (parking.keys().has(key)) {
        if (!guard(() => parking.has(key, parkable))) {
          guard(() => park(key, parkable));
          log.warn(`parked ${message.id} behind an earlier message`);
        }
        throw new ParkAction("an earlier message with its key is parked");
      }
      try {
        throwIfAction(await slots.run(handler, message));
      } catch (error) {
        // A deferred message would lose its place, so it is parked too.
        const parks = (actionOf(error) ?? "defer") === "defer";
        if (!parks) throw error;
        if (isAbort(error, message.signal)) {
          throw new DontAckAction(textOf(error), { cause: error });
        }
        await fail(guard(() => park(key, parkable)), error);
        throw new ParkAction(textOf(error), { cause: error });
      }
    });
  }

  /** Returns the head of the key's line. */
  function park(key: string, message: Parkable): Parked {
    if (parking.count() >= maxParked) {
      throw new Error(`${maxParked} messages are parked already`);
    }
    if (!message.envelope.body && !tombstone) {
      throw new Error("give inOrder the subscription's tombstone too");
    }
    parking.add(key, message);
    return parking.first(key)!;
  }

  const isDue = (key: string): boolean =>
    Date.now() >= (notBefore.get(key) ?? 0);

  function nextInTurn(): string | undefined {
    for (const key of parking.keys()) if (isDue(key)) return key;
  }

  async function workThrough(key: string): Promise<void> {
    if (!isDue(key)) return;
    notBefore.delete(key);
    for (let next; !signal.aborted && (next = parking.first(key));) {
      const { topic, tries, envelope: { id } } = next;
      const finished = watchIfSlow(id, log);
      try {
        const envelope = clone(next.envelope);
        const body = envelope.body
          ? await parse(clone(envelope.body), envelope)
          : await tombstone!(envelope);
        throwIfAction(body);
        const counts = { attempt: tries + 1, deferrals: tries };
        const message = { id, topic, body, ...counts, envelope, signal };
        throwIfAction(await slots.run(handler, message));
        log.info(`handled ${id}, which was parked`);
      } catch (error) {
        const action = actionOf(error); // "park" is from an inner inOrder.
        if (action !== "park" && isAbort(error, signal)) return;
        if (action === "ack") log.warn(`dropped ${id}: ${textOf(error)}`);
        else if (action !== "park") return fail(next, error);
      } finally {
        finished();
      }
      parking.remove(next);
    }
  }

  // The broker no longer has a parked message, so actions are honoured here:
  // reject gives it up at once, and don't-ack never does.
  async function fail(before: Parked, error: unknown): Promise<void> {
    const tries = before.tries + 1;
    const letter = { ...before, tries, error: textOf(error) };
    const { id } = letter.envelope;
    parking.failed(letter);
    log.warn(`parked ${id} after try ${tries}: ${letter.error}`);
    const action = actionOf(error);
    if (action === "don't ack" || (tries < maxTries && action !== "reject")) {
      const delay = action === "defer" && (error as DeferMessageAction).delay;
      if (delay) notBefore.set(letter.key, Date.now() + delay);
      return;
    }
    try {
      throwIfAction(await giveUp?.(letter));
    } catch (error) {
      return log.error(`${id} stays parked: ${textOf(error)}`);
    }
    if (giveUp) parking.remove(letter);
    else parking.bury(letter);
    log.warn(`gave up ${id}`);
  }

  // One retry at a time, or two could hand the same message to the handler.
  let retries: Promise<unknown> = Promise.resolve();
  function retry(key?: string): Promise<void> {
    const done = retries.then(() => {
      const chosen = key ?? nextInTurn();
      if (chosen !== undefined && !signal.aborted) return workThrough(chosen);
    });
    retries = done.catch(() => {});
    slots.lendUntil(retries);
    return done;
  }

  let timer: ReturnType<typeof setTimeout> | undefined;
  function schedule(): void {
    if (signal.aborted || retryEvery === 0) return;
    timer = setTimeout(async () => {
      try {
        for (const key of [...parking.keys()]) {
          slots.longestWait = 0;
          await retry(key);
          // Or keys that are slow to fail would starve all the others.
          if (slots.longestWait > 0) await sleep(slots.longestWait, signal);
        }
      } catch (error) {
        log.error(`the retry of parked messages failed: ${errorText(error)}`);
      }
      schedule();
    }, retryEvery);
  }
  schedule();

  return Object.assign(receive, {
    retry,
    parked: () => parking.count(),
    deadLetters: () => parking.buried(),
    replay: () => parking.unbury(),
    async close() {
      closing.abort();
      orderedTopics.delete(receive);
      clearTimeout(timer);
      await retries;
      parking.close();
    },
  });
}

/** If the store fails us, the message must keep its place on the broker. */
function guard<R>(useStore: () => R): R {
  try {
    return useStore();
  } catch (cause) {
    throw new DontAckAction(`can't park it: ${errorText(cause)}`, { cause });
  }
}
