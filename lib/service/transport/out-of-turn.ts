// SPDX-License-Identifier: MIT

import { DontAckAction } from "../actions.ts";

/**
 * A don't-ack for a message that has not failed, but must follow another. It is
 * repeated as soon as `turn` resolves, if its pause has not ended by then.
 */
export class OutOfTurn extends DontAckAction {
  readonly turn: Promise<void>;

  constructor(text: string, turn: Promise<void>) {
    super(text);
    this.turn = turn;
  }
}
