// SPDX-License-Identifier: MIT

// Takes letters off a DLQ, a hand at a time, and never one more than is asked
// for. Each hand has a consumer of its own, which is cancelled before its
// letters are acked, or RabbitMQ would send it more. What we take and don't ack
// goes back to its place when the channel closes.

import type { Channel, Message } from "amqplib";
import { sleep } from "../transport/session.ts";
import { Acks } from "./acks.ts";
import { BusyError } from "./dlq-lock.ts";
import type { QueueType } from "./inspect.ts";
import { RENEWED_BY } from "./letter.ts";
import { count } from "./queues.ts";

const QUIET_MS = 500;
/** Our own last consumer may linger for a moment, so we ask several times. */
const ALONE_TRIES = 10;

export class DlqReader {
  /** Marks the letters that this pass has renewed. */
  readonly mark: string = crypto.randomUUID().slice(0, 13);
  readonly #channel: Channel;
  readonly #dlq: string;
  readonly #type: QueueType;
  readonly #acks: Acks;
  /** How many of the letters that were there at first are still to be taken. */
  #left: number;
  /** Hands that have been taken, and not yet handed out. */
  readonly #ahead: Message[][] = [];
  /** For each of our consumers that holds letters, how many. */
  readonly #held = new Map<string, number>();
  /** The consumer that shows other readers that we are here. */
  #live?: string;
  #ended?: Error;
  #wake = new AbortController();

  constructor(channel: Channel, dlq: string, type: QueueType, letters: number) {
    this.#channel = channel;
    this.#dlq = dlq;
    this.#type = type;
    this.#left = letters;
    this.#acks = new Acks(channel);
    channel.on("close", () => this.#end("the channel was closed"));
  }

  /** The letters that have been taken, and not yet handed out. */
  get ahead(): Message[] {
    return this.#ahead.flat();
  }

  /** Makes sure that a hand is ready, unless every letter has been taken. */
  async readAhead(size: number): Promise<void> {
    while (this.#ahead.length === 0 && this.#left > 0) {
      await this.#take(Math.min(size, this.#left));
    }
  }

  nextHand(): Message[] | undefined {
    return this.#ahead.shift();
  }

  /** A length limit counts only what nobody holds. False if that is nothing. */
  async makeRoom(size: number): Promise<boolean> {
    const { messageCount } = await count(this.#channel, this.#dlq);
    if (messageCount > 0) await this.#take(Math.min(size, messageCount));
    return messageCount > 0;
  }

  /** Acks letters of one hand, and resolves once RabbitMQ has the acks. */
  async ack(messages: Message[]): Promise<void> {
    if (messages.length === 0) return;
    const tag = messages[0].fields.consumerTag!;
    if (tag === this.#live) await this.#cancelLive();
    for (const message of messages) this.#acks.add(message);
    this.#acks.send();
    const held = this.#held.get(tag)! - messages.length;
    if (held > 0) this.#held.set(tag, held);
    else this.#held.delete(tag);
    await this.#channel.checkQueue(this.#dlq);
  }

  async close(): Promise<void> {
    // While we hold no others, a hand is acked in one frame.
    const ackedSingly = this.#type === "quorum" && this.#held.size > 0;
    if (ackedSingly) await this.#acks.letLand();
    await this.#channel.close();
  }

  async #take(size: number): Promise<void> {
    const hand: Message[] = [];
    let arrived = 0;
    await this.#channel.prefetch(size);
    const { consumerTag } = await this.#channel.consume(this.#dlq, (got) => {
      if (!got) {
        return this.#end(`RabbitMQ stopped our reading of ${this.#dlq}`);
      }
      if (this.#onDelivery(got)) hand.push(got);
      if (++arrived === size) this.#wake.abort();
    });
    this.#ahead.push(hand);
    await this.#checkAlone(consumerTag);
    await this.#cancelLive();
    this.#live = consumerTag;

    // Letters may expire, or be purged, after we have counted them.
    for (let quiet = 0; arrived < size && quiet < 2;) {
      const before = arrived;
      this.#wake = new AbortController();
      if (this.#ended) throw this.#ended;
      await sleep(QUIET_MS, this.#wake.signal);
      if (arrived === size) break;
      const { messageCount } = await count(this.#channel, this.#dlq);
      quiet = messageCount === 0 && arrived === before ? quiet + 1 : 0;
    }
    if (arrived < size) {
      await this.#cancelLive();
      this.#left = 0;
    }
    if (hand.length === 0) this.#ahead.pop();
  }

  /** Says whether the letter belongs to this pass. Any other is only held. */
  #onDelivery(message: Message): boolean {
    const tag = message.fields.consumerTag!;
    this.#acks.onDelivery(message);
    this.#held.set(tag, (this.#held.get(tag) ?? 0) + 1);
    // With a high priority, one that we have renewed can jump the queue.
    const renewed = message.properties.headers?.[RENEWED_BY] === this.mark;
    if (renewed || this.#left === 0) return false;
    this.#left--;
    return true;
  }

  /** Someone who has no lock may have started just as we did. */
  async #checkAlone(newest: string): Promise<void> {
    // A quorum queue counts a cancelled consumer for as long as it holds any.
    const others = this.#type === "quorum"
      ? this.#held.size - (this.#held.has(newest) ? 1 : 0)
      : (this.#live ? 1 : 0);
    for (let tries = 0; tries < ALONE_TRIES; tries++) {
      const { consumerCount } = await this.#channel.checkQueue(this.#dlq);
      if (consumerCount <= others + 1) return;
      await sleep(100);
    }
    throw new BusyError(this.#dlq);
  }

  async #cancelLive(): Promise<void> {
    const tag = this.#live;
    this.#live = undefined;
    if (tag) await this.#channel.cancel(tag);
  }

  #end(why: string): void {
    this.#ended ??= new Error(why);
    this.#wake.abort();
  }
}
