// SPDX-License-Identifier: MIT

// Takes letters off a DLQ with one consumer, and no more than are asked for.
// What is not acked goes back to its place when the channel closes.

import type { Channel, Message } from "amqplib";
import { sleep } from "../../transport/session.ts";
import { channelFor } from "../client/connection.ts";
import { TIMEOUT_REMEDY } from "../client/errors.ts";
import { count } from "../client/queues.ts";
import { Acks } from "../receive/acks.ts";
import type { Access } from "./access.ts";
import { BusyError } from "./lock.ts";

const POLL_MS = 250;
/** After this many polls that find the DLQ empty, no letter is on its way. */
const EMPTY_POLLS = 4;
const SILENT_POLLS = 120;
const MAX_PREFETCH = 65_535;

export class Reader {
  readonly #access: Access;
  readonly #channel: Channel;
  readonly #acks: Acks;
  readonly #arrived: Message[] = [];
  /** How many letters have been asked for, and not yet handed out. */
  #awaited = 0;
  #allArrived = new AbortController();
  /** How many acks are yet to be sent. */
  #settled = 0;
  #consumerTag?: string;
  #isConsuming = false;
  /** Consumers that the DLQ may have: ours, and those of a node that is down. */
  #allowed: number;
  /** What our earlier consumers hold, each of which reached the top prefetch. */
  #heldEarlier = 0;
  /** Whether the last check found that the DLQ had nothing left to deliver. */
  #isEmpty = false;

  private constructor(access: Access, channel: Channel, allowed: number) {
    this.#access = access;
    this.#channel = channel;
    this.#acks = new Acks(channel);
    this.#allowed = allowed;
  }

  static async open(access: Access, deadConsumers: number): Promise<Reader> {
    const channel = await channelFor(access.session, access.connection);
    return new Reader(access, channel, deadConsumers + 1);
  }

  /** Resolves with `size` letters, or with fewer if the DLQ has no more. */
  async take(size: number): Promise<Message[]> {
    const batch: Message[] = [];
    let silent = 0;
    do {
      const arrived = await this.poll(size);
      batch.push(...arrived);
      silent = arrived.length > 0 ? 0 : silent + 1;
      if (silent >= EMPTY_POLLS && this.#isEmpty) break;
      if (silent < SILENT_POLLS) continue;
      throw new Error(`${this.#access.dlq} has stopped delivering its letters`);
    } while (this.#awaited > 0);
    return batch;
  }

  /** Asks for `size` more once all have come, and gives what comes at once. */
  async poll(size: number): Promise<Message[]> {
    await this.checkAlone();
    this.#allArrived = new AbortController();
    if (this.#awaited <= 0) await this.#request(size);
    if (this.#arrived.length < this.#awaited) {
      await sleep(POLL_MS, this.#allArrived.signal);
    }
    this.#awaited -= this.#arrived.length;
    return this.#arrived.splice(0);
  }

  /** Throws if a reader with no lock has come, and may hold letters. */
  async checkAlone(): Promise<void> {
    if (!this.#consumerTag) return;
    const { dlq } = this.#access;
    const { messageCount, consumerCount } = await count(this.#channel, dlq);
    if (consumerCount > this.#allowed) throw new BusyError(dlq);
    // Only a queue that has no leader fails to count our consumer.
    this.#isEmpty = messageCount === 0 && consumerCount > 0;
    if (consumerCount === 0) return;
    this.#access.length = messageCount + this.#acks.held - this.#settled;
  }

  /** The ack waits for the next request, since it brings another letter. */
  ack(message: Message): void {
    this.#acks.add(message);
    this.#settled++;
  }

  async ackNow(): Promise<void> {
    this.#access.length! -= this.#settled;
    await this.#cancelAndAck();
  }

  async close(): Promise<void> {
    const hasAcks = this.#settled > 0;
    await this.#cancelAndAck();
    if (hasAcks && this.#acks.held > 0) await this.#acks.letLand();
    await this.#channel.close();
  }

  async #request(size: number): Promise<void> {
    this.#awaited = size;
    const acksBringThem = this.#settled === size && this.#acks.held === size;
    if (acksBringThem && this.#isConsuming) return this.#sendAcks();
    // A prefetch applies only to a consumer that starts. On a quorum queue, one
    // that starts with an old tag is the old one, with all that it holds.
    await this.#cancelAndAck();
    const isQuorum = this.#access.type === "quorum";
    let held = isQuorum ? this.#acks.held - this.#heldEarlier : 0;
    if (held + size > MAX_PREFETCH) {
      this.#heldEarlier += held;
      this.#allowed++;
      held = 0;
    }
    const consumerTag = held > 0 ? this.#consumerTag! : crypto.randomUUID();
    this.#consumerTag = consumerTag;
    await this.#channel.prefetch(held + size);
    const { dlq } = this.#access;
    await this.#channel.consume(dlq, this.#onMessage, { consumerTag });
    this.#isConsuming = true;
  }

  readonly #onMessage = (message: Message | null): void => {
    const { dlq, session } = this.#access;
    if (!message) {
      const why = `${dlq} was deleted or moved, or ${TIMEOUT_REMEDY}`;
      return session.lose(new Error(why));
    }
    this.#acks.onDelivery(message);
    if (this.#arrived.push(message) >= this.#awaited) this.#allArrived.abort();
  };

  async #cancelAndAck(): Promise<void> {
    if (this.#isConsuming) await this.#channel.cancel(this.#consumerTag!);
    this.#isConsuming = false;
    this.#sendAcks();
  }

  #sendAcks(): void {
    this.#acks.send();
    this.#settled = 0;
  }
}
