// SPDX-License-Identifier: MIT

// Keeps one key's messages in order when the receiver runs several at once.

import { createHash } from "node:crypto";
import { actionOf, DontAckAction, type Envelope } from "../pump.ts";

export class KeyGate {
  /** For each key in use, the end of its last step. */
  readonly #busy = new Map<string, Promise<void>>();
  /** For each key, the bodies that were not acked, in the order to keep. */
  readonly #unacked = new Map<string, string[]>();

  /**
   * Runs `step` after the key's earlier ones, unless one of those must return.
   */
  pass(
    key: string,
    { body }: Envelope,
    step: () => Promise<void>,
  ): Promise<void> {
    const passing = Promise.resolve(this.#busy.get(key))
      .then(() => this.#inTurn(key, body, step));
    const done = passing.catch(() => {}).then(() => {
      if (this.#busy.get(key) === done) this.#busy.delete(key);
    });
    this.#busy.set(key, done);
    return passing;
  }

  async #inTurn(
    key: string,
    body: Envelope["body"],
    step: () => Promise<void>,
  ): Promise<void> {
    // By its body, for a message with no id gets a new one at each delivery.
    const print = (): string =>
      createHash("sha256").update(body ?? "").digest("hex");
    const line = this.#unacked.get(key) ?? [];
    if (line.length > 0 && line[0] !== print()) {
      if (!line.includes(print())) line.push(print());
      throw new DontAckAction("an earlier message with its key is not acked");
    }
    line.shift();
    try {
      await step();
    } catch (error) {
      if (actionOf(error) === "don't ack") line.unshift(print());
      throw error;
    } finally {
      if (line.length > 0) this.#unacked.set(key, line);
      else this.#unacked.delete(key);
    }
  }
}
