// SPDX-License-Identifier: MIT

// RabbitMQ can't browse a queue. We take each letter and hold it
// unacknowledged, and those that we haven't acked go back to their places when
// we leave.
//
// Going back counts as a delivery, and a policy may drop a letter after a few.
// So letters that an earlier look has returned are first published anew, in
// their order: however often people look, a letter is never returned twice.

import type { Channel, Message, Replies } from "amqplib";
import { Queue } from "../transport/queue.ts";
import { type Session, sleep } from "../transport/session.ts";
import type { Connection } from "./connection.ts";
import { renewed } from "./letter.ts";
import { deadLetterQueue } from "./queues.ts";

/** A quorum queue gives one consumer no more than this at a time. */
const PAGE = 2000;
const RENEWED_TOGETHER = 25;
const PATIENCE_MS = 3000;

export class Browser {
  readonly #rabbit: Connection;
  readonly #session: Session;
  readonly #channel: Channel;
  readonly #topic: string;
  readonly #dlq: string;
  readonly #arrived = new Queue<Message>();
  #wake?: () => void;
  #broken = false;
  readonly #tags: string[] = [];
  #held = 0;

  constructor(
    rabbit: Connection,
    session: Session,
    channel: Channel,
    topic: string,
  ) {
    this.#rabbit = rabbit;
    this.#session = session;
    this.#channel = channel;
    this.#topic = topic;
    this.#dlq = deadLetterQueue(topic).name;
    channel.on("close", () => this.#broken = true);
    // Cancelling makes the broker pass on any acks that it is still gathering.
    session.onEnd(() => this.#cancel());
  }

  /** Resolves with the number of letters, once we are their only reader. */
  async claim(): Promise<number> {
    const { signal } = this.#session;
    const check = (): Promise<Replies.AssertQueue> =>
      this.#channel.checkQueue(this.#dlq);
    for (const end = Date.now() + PATIENCE_MS; Date.now() < end;) {
      if (signal.aborted) return 0;
      const free = (await check()).consumerCount === 0;
      await sleep(50); // A reader that is leaving takes a moment to let go.
      const { consumerCount, messageCount } = await check();
      if (free && consumerCount === 0) {
        await this.#addConsumer();
        await sleep(50); // Time for another that has just seen 0 to show itself.
        if ((await check()).consumerCount === 1) return messageCount;
        await sleep(50); // And for that one to see us.
        await this.#cancel();
        this.#channel.nackAll();
        while (this.#arrived.shift()) this.#held--;
      }
      await sleep(50 + Math.random() * 300, signal);
    }
    throw new Error(
      `close dlq first: another reader, replay or purge holds the letters in ${this.#dlq}`,
    );
  }

  /**
   * Yields `count` letters that no look has returned, or fewer if some expire.
   */
  async *letters(count: number, follow = false): AsyncGenerator<Message> {
    const first = count > 0 ? await this.#peek(false) : undefined;
    // Only a quorum queue counts.
    if (first?.properties.headers?.["x-delivery-count"]) {
      await this.#renew(count);
    }
    while ((follow || count-- > 0) && !this.#session.signal.aborted) {
      const message = await this.#next(follow);
      if (!message) return;
      yield message;
    }
  }

  ack(message: Message): void {
    this.#channel.ack(message);
    this.#held--;
  }

  /** Ctrl-C doesn't cut this short, which would leave them out of order. */
  async #renew(count: number): Promise<void> {
    const dlq = deadLetterQueue(this.#topic);
    while (count > 0) {
      const hand: Message[] = [];
      for (; count > 0 && hand.length < RENEWED_TOGETHER; count--) {
        const message = await this.#next(false);
        if (message) hand.push(message);
        else count = 0;
      }
      await Promise.all(hand.map(async (message) => {
        await this.#rabbit.store(dlq, renewed(this.#topic, message));
        this.ack(message);
      }));
    }
    // A round trip, so that a kill from here on can't cost us those acks.
    await this.#channel.prefetch(PAGE);
  }

  async #next(follow: boolean): Promise<Message | undefined> {
    return await this.#peek(follow) && this.#arrived.shift();
  }

  async #peek(follow: boolean): Promise<Message | undefined> {
    while (!this.#arrived.first) {
      if (this.#broken || (follow && this.#session.signal.aborted)) return;
      if (this.#held >= this.#tags.length * PAGE) await this.#addConsumer();
      if (this.#arrived.first) break;
      const woken = new AbortController();
      this.#wake = () => woken.abort();
      await sleep(follow ? 100 : 1000, woken.signal);
      this.#wake = undefined;
      if (follow || this.#arrived.first) continue;
      const { messageCount } = await this.#channel.checkQueue(this.#dlq);
      if (messageCount === 0 && !this.#arrived.first) return;
    }
    return this.#arrived.first;
  }

  async #cancel(): Promise<void> {
    for (const tag of this.#tags.splice(0)) await this.#channel.cancel(tag);
  }

  async #addConsumer(): Promise<void> {
    await this.#channel.prefetch(PAGE);
    const { consumerTag } = await this.#channel.consume(
      this.#dlq,
      (message) => {
        if (!message) {
          this.#broken = true;
          return this.#session.lose(
            new Error(`${this.#dlq} was deleted or moved`),
          );
        }
        this.#held++;
        this.#arrived.push(message);
        this.#wake?.();
      },
    );
    this.#tags.push(consumerTag);
  }
}
