// SPDX-License-Identifier: MIT

// Gathers a channel's acks. One frame can ack every delivery up to a given one,
// which costs both sides far less than a frame for each.

import type { Channel, Message } from "amqplib";
import { sleep } from "../../transport/session.ts";

// With this many acks on their way to a quorum queue, RabbitMQ holds back the
// next ones. It drops those if the channel closes, unless we cancel first.
const HELD_BACK_FROM = 32;
const LANDING_MS = 250;

export class Acks {
  readonly #channel: Channel;
  /** Delivery tags, the oldest first. */
  readonly #unacked = new Set<number>();
  readonly #due = new Map<number, Message>();
  #framesSent = 0;

  constructor(channel: Channel) {
    this.#channel = channel;
  }

  /** How many deliveries are unacked. */
  get held(): number {
    return this.#unacked.size;
  }

  /** It must hear of every delivery on the channel, as that arrives. */
  onDelivery({ fields }: Message): void {
    this.#unacked.add(fields.deliveryTag);
  }

  /** Notes an ack for the next `send`, and says whether it is the first. */
  add(message: Message): boolean {
    this.#due.set(message.fields.deliveryTag, message);
    return this.#due.size === 1;
  }

  send(): void {
    let upTo: Message | undefined;
    for (const tag of this.#unacked) {
      if (!this.#due.has(tag)) break;
      upTo = this.#due.get(tag);
      this.#due.delete(tag);
      this.#unacked.delete(tag);
    }
    const others = [...this.#due.values()];
    this.#due.clear();
    this.#framesSent += others.length + (upTo ? 1 : 0);
    if (upTo) this.#channel.ack(upTo, true);
    for (const message of others) {
      this.#unacked.delete(message.fields.deliveryTag);
      this.#channel.ack(message);
    }
  }

  /** Gives a message back to its queue, which counts that as a delivery. */
  requeue(message: Message): void {
    this.#unacked.delete(message.fields.deliveryTag);
    this.#channel.nack(message);
  }

  /** For a channel that must close with no cancel after its last acks. */
  async letLand(): Promise<void> {
    if (this.#framesSent >= HELD_BACK_FROM) await sleep(LANDING_MS);
  }
}
