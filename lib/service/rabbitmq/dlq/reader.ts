// SPDX-License-Identifier: MIT

// Takes letters off a DLQ, a hand at a time, and never one more than is asked
// for. Each hand has a consumer of its own, which is cancelled before its
// letters are acked, or RabbitMQ would send it more. What we take and don't ack
// goes back to its place when the channel closes.

import type { Channel, Message } from "amqplib";
import { sleep } from "../../transport/session.ts";
import { Acks } from "../receive/acks.ts";
import { checkAlone } from "./lock.ts";
import type { QueueType } from "../client/inspect.ts";
import { RENEWED_BY } from "./letter.ts";
import { count } from "../client/queues.ts";

const QUIET_MS = 500;

/**
 * RabbitMQ looks for each ack among all that its channel holds. So a pass that
 * holds some letters and acks others moves on to a new channel at this many.
 */
const HELD_ON_A_CHANNEL = 1000;

interface Page {
  channel: Channel;
  acks: Acks;
  hasAcked: boolean;
}

interface Consumer {
  page: Page;
  /** How many letters it has been given, and has not acked. */
  held: number;
}

export class DlqReader {
  /** Marks the letters that this pass has renewed. */
  readonly mark: string = crypto.randomUUID().slice(0, 13);
  readonly #openChannel: () => Promise<Channel>;
  readonly #dlq: string;
  readonly #type: QueueType;
  readonly #pages: Page[] = [];
  /** How many of the letters that were there at first are still to be taken. */
  #left: number;
  /** Hands that have been taken, and not yet handed out. */
  readonly #ahead: Message[][] = [];
  /** By their tags: the newest of our consumers, and those that hold letters. */
  readonly #consumers = new Map<string, Consumer>();
  /** The consumer that shows other readers that we are here. */
  #live?: string;
  #ended?: Error;
  #wake = new AbortController();

  constructor(
    openChannel: () => Promise<Channel>,
    dlq: string,
    type: QueueType,
    letters: number,
  ) {
    this.#openChannel = openChannel;
    this.#dlq = dlq;
    this.#type = type;
    this.#left = letters;
  }

  /** The letters that have been taken, and not yet handed out. */
  get ahead(): Message[] {
    return this.#ahead.flat();
  }

  /** How many letters are still to be taken. */
  get left(): number {
    return this.#left;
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
    const { channel } = await this.#currentPage();
    const { messageCount } = await count(channel, this.#dlq);
    if (messageCount > 0) await this.#take(Math.min(size, messageCount));
    return messageCount > 0;
  }

  /** Acks letters of one hand, and resolves once RabbitMQ has the acks. */
  async ack(messages: Message[]): Promise<void> {
    if (messages.length === 0) return;
    const tag = messages[0].fields.consumerTag!;
    const consumer = this.#consumers.get(tag)!;
    const { page } = consumer;
    if (tag === this.#live) await this.#cancelLive();
    for (const message of messages) page.acks.add(message);
    page.acks.send();
    page.hasAcked = true;
    consumer.held -= messages.length;
    if (consumer.held === 0) this.#consumers.delete(tag);
    await page.channel.checkQueue(this.#dlq);
  }

  async close(): Promise<void> {
    for (const { channel, acks } of this.#pages) {
      // While we hold no others, a hand is acked in one frame.
      if (this.#type === "quorum" && acks.held > 0) await acks.letLand();
      await channel.close();
    }
  }

  async #currentPage(): Promise<Page> {
    const last = this.#pages.at(-1);
    // Only a classic queue puts letters from several channels back in order.
    const full = this.#type === "classic" && last?.hasAcked &&
      last.acks.held >= HELD_ON_A_CHANNEL;
    if (last && !full) return last;
    const channel = await this.#openChannel();
    channel.on("close", () => this.#end("the channel was closed"));
    const page = { channel, acks: new Acks(channel), hasAcked: false };
    this.#pages.push(page);
    return page;
  }

  async #take(size: number): Promise<void> {
    const page = await this.#currentPage();
    const { channel, acks } = page;
    const consumer = { page, held: 0 };
    const hand: Message[] = [];
    await channel.prefetch(size);
    const { consumerTag } = await channel.consume(this.#dlq, (message) => {
      if (!message) return this.#end(`${this.#dlq} was deleted or moved`);
      acks.onDelivery(message);
      if (this.#countOff(message)) hand.push(message);
      if (++consumer.held === size) this.#wake.abort();
    });
    this.#consumers.set(consumerTag, consumer);
    this.#ahead.push(hand);
    await this.#cancelLive();
    this.#live = consumerTag;
    await this.#checkAlone(channel);

    await this.#waitForHand(consumer, size);
    if (consumer.held < size) {
      await this.#cancelLive();
      this.#left = 0;
    }
    if (hand.length === 0) this.#ahead.pop();
  }

  /** Letters may expire, or be purged, after we have counted them. */
  async #waitForHand(consumer: Consumer, size: number): Promise<void> {
    for (let quiet = 0; consumer.held < size && quiet < 2;) {
      const before = consumer.held;
      this.#wake = new AbortController();
      if (this.#ended) throw this.#ended;
      await sleep(QUIET_MS, this.#wake.signal);
      if (consumer.held === size) return;
      const { messageCount } = await count(consumer.page.channel, this.#dlq);
      quiet = messageCount === 0 && consumer.held === before ? quiet + 1 : 0;
    }
  }

  /** Counts a letter off, if it belongs to this pass. Any other is only held. */
  #countOff(message: Message): boolean {
    // With a high priority, one that we have renewed can jump the queue.
    const renewed = message.properties.headers?.[RENEWED_BY] === this.mark;
    if (renewed || this.#left === 0) return false;
    this.#left--;
    return true;
  }

  async #checkAlone(channel: Channel): Promise<void> {
    // A quorum queue counts a cancelled consumer for as long as it holds any.
    const ours = this.#type === "quorum" ? this.#consumers.size : 1;
    await checkAlone(channel, this.#dlq, ours);
  }

  async #cancelLive(): Promise<void> {
    const tag = this.#live;
    this.#live = undefined;
    if (tag) await this.#consumers.get(tag)!.page.channel.cancel(tag);
  }

  #end(why: string): void {
    this.#ended ??= new Error(why);
    this.#wake.abort();
  }
}
