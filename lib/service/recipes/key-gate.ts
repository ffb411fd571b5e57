// SPDX-License-Identifier: MIT

// Keeps one key's messages in order when the receiver runs several at once.

import { actionOf } from "../actions.ts";
import { OutOfTurn } from "../transport/out-of-turn.ts";
import { identityOf, type Parkable } from "./parking.ts";

/** A message that was not acked. Its times are counts of calls to the gate. */
interface Unacked {
  seenAt: number;
  turnedAway: number;
  /** When it last checked that those ahead of it still come. */
  checkedAt: number;
  /** Tells the receiver that it is now first, and need not wait out a pause. */
  call?: () => void;
}

/**
 * Messages that were not acked come again in turn. So one that has missed this
 * many rounds is no longer ours: it has expired, or a reconnect has moved it.
 */
const ROUNDS = 3;

export class KeyGate {
  /** For each key in use, the end of its last step. */
  readonly #busy = new Map<string, Promise<void>>();
  /** For each key, what was not acked, by identity and in the order to keep. */
  readonly #lines = new Map<string, Map<string, Unacked>>();
  #now = 0;

  /** Runs `step` after the key's earlier ones, unless one must come again. */
  pass(
    key: string,
    message: Parkable,
    step: () => Promise<void>,
  ): Promise<void> {
    const passing = Promise.resolve(this.#busy.get(key))
      .then(() => this.#inTurn(key, message, step));
    const done = passing.catch(() => {}).then(() => {
      if (this.#busy.get(key) === done) this.#busy.delete(key);
    });
    this.#busy.set(key, done);
    return passing;
  }

  async #inTurn(
    key: string,
    message: Parkable,
    step: () => Promise<void>,
  ): Promise<void> {
    const own = this.#lines.has(key) && this.#join(key, message);
    if (own && !this.#isFirst(key, own)) {
      // It can't wait here: those that did could take every handler, and leave
      // none for the message that they wait for.
      const turn = new Promise<void>((resolve) => own.call = resolve);
      throw new OutOfTurn("an earlier message with its key is not acked", turn);
    }
    try {
      await step();
    } catch (error) {
      if (actionOf(error) === "don't ack") this.#join(key, message);
      else this.#leave(key, message);
      throw error;
    }
    this.#leave(key, message);
  }

  #isFirst(key: string, own: Unacked): boolean {
    const line = this.#lines.get(key)!;
    const isFirst = (): boolean => line.values().next().value === own;
    if (isFirst()) return true;
    if (own.turnedAway++ < ROUNDS) return false;
    for (const [identity, ahead] of line) {
      if (ahead === own || ahead.seenAt > own.checkedAt) break;
      line.delete(identity);
    }
    own.turnedAway = 1;
    own.checkedAt = this.#now;
    return isFirst();
  }

  /** Puts it at the end of the key's line, unless it has a place there. */
  #join(key: string, message: Parkable): Unacked {
    const line = this.#lines.get(key) ?? new Map<string, Unacked>();
    const identity = identityOf(message);
    const now = ++this.#now;
    const own = line.get(identity) ??
      { seenAt: now, turnedAway: 0, checkedAt: now };
    own.seenAt = now;
    this.#lines.set(key, line.set(identity, own));
    return own;
  }

  #leave(key: string, message: Parkable): void {
    const line = this.#lines.get(key);
    line?.delete(identityOf(message));
    if (line?.size === 0) this.#lines.delete(key);
    line?.values().next().value?.call?.();
  }
}
