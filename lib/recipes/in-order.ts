// SPDX-License-Identifier: MIT

// When a message fails, it and every later message with its key are parked in
// SQLite, while other keys flow. Axon calls this a sequenced dead-letter queue.

import {
  AckAction,
  Action,
  DontAckAction,
  errorText,
  type Handler,
  type Log,
  type Message,
  type PumpOptions,
  RejectMessageAction,
} from "../pump.ts";
import { checkFunctions, checkWhole, running } from "../transport.ts";
import { type Parked, Parking } from "./parking.ts";

export type { Parked };

export interface InOrderOptions<T> {
  /** The SQLite file. It belongs to this consumer alone. */
  path: string;
  /** Messages that give the same key stay in order. */
  key: (message: Message<T>) => string;
  /** The subscription's own, for a parked message is stored as bytes. */
  parse: PumpOptions<T>["parse"];
  /** The time between retries of every key, or 0 for none. Default: 60 s. */
  retryEvery?: number;
  /** Failures, the first included, before a message is given up. Default: 5. */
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

export function inOrder<T>(
  handler: Handler<T>,
  options: InOrderOptions<T>,
): InOrder<T> {
  const { path, key: keyOf, parse, giveUp } = options;
  const { retryEvery = 60_000, maxTries = 5, maxParked = 10_000 } = options;
  checkFunctions({ handler, key: keyOf, parse });
  checkWhole("retryEvery", retryEvery);
  checkWhole("maxTries", maxTries, 1);
  checkWhole("maxParked", maxParked, 1);
  const { log } = running(options);
  const parking = new Parking(path);

  async function receive(message: Message<T>): Promise<void> {
    const key = String(keyOf(message));
    if (!guard(() => parking.first(key))) {
      try {
        await handler(message);
      } catch (error) {
        if (error instanceof Action) throw error;
        await fail(guard(() => park(key, message)), error);
      }
    } else if (!guard(() => parking.has(message))) {
      guard(() => park(key, message));
      log.warn(`parked ${message.id} behind an earlier message`);
    }
  }

  /** Returns the head of the key's line. */
  function park(key: string, message: Message<T>): Parked {
    if (parking.count() >= maxParked) {
      throw new Error(`${maxParked} messages are parked already`);
    }
    parking.add(key, message);
    return parking.first(key)!;
  }

  async function workThrough(key: string): Promise<void> {
    for (let next; !closed && (next = parking.first(key));) {
      const { topic, envelope, envelope: { id }, tries } = next;
      try {
        const body = await parse(envelope.body!);
        await handler({ id, topic, body, attempt: tries + 1, envelope });
      } catch (error) {
        if (!(error instanceof AckAction)) return fail(next, error);
        log.warn(`dropped ${id}: ${errorText(error)}`);
      }
      parking.remove(next);
    }
  }

  // The broker no longer has a parked message, so actions are honoured here:
  // reject gives it up at once, and don't-ack never does.
  async function fail(before: Parked, error: unknown): Promise<void> {
    const tries = before.tries + 1;
    const letter = { ...before, tries, error: errorText(error) };
    const { id } = letter.envelope;
    parking.failed(letter);
    log.warn(`parked ${id} after try ${tries}: ${letter.error}`);
    if (error instanceof DontAckAction) return;
    if (tries < maxTries && !(error instanceof RejectMessageAction)) return;
    try {
      await giveUp?.(letter);
    } catch (error) {
      return log.error(`${id} stays parked: ${errorText(error)}`);
    }
    if (giveUp) parking.remove(letter);
    else parking.bury(letter);
    log.warn(`gave up ${id}`);
  }

  // One retry at a time, or two could hand the same message to the handler.
  let retries: Promise<unknown> = Promise.resolve();
  function retry(key?: string): Promise<void> {
    const done = retries.then(() => {
      const chosen = closed ? undefined : key ?? parking.keys()[0];
      if (chosen !== undefined) return workThrough(chosen);
    });
    retries = done.catch(() => {});
    return done;
  }

  let closed = false;
  let timer: ReturnType<typeof setTimeout> | undefined;
  function schedule(): void {
    if (closed || retryEvery === 0) return;
    timer = setTimeout(async () => {
      try {
        for (const key of parking.keys()) await retry(key);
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
      closed = true;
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
