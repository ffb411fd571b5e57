// SPDX-License-Identifier: MIT

// Feeds a queue's messages to the lanes without wearing them out.
//
// A quorum queue drops a message that has been returned too often, and a policy
// that we can't read may set that limit. So we never nack: a message that is
// not acked stays with us, and runs again. Only a stop, a crash or the consumer
// timeout returns it. When it has come back twice, we publish a spare, whose
// count starts at 0, and ack the worn one. The message is still handled now, in
// its place, and the spare is acked unhandled if it has been settled by then.

import type { Channel, Message } from "amqplib";
import { type Arrival, countIn } from "../envelope.ts";
import type { Lanes } from "../transport/lanes.ts";
import { noop, type Session } from "../transport/session.ts";
import { isClosed } from "./client.ts";
import type { Connection } from "./connection.ts";
import { fromMessage } from "./message.ts";
import { sourceQueue } from "./queues.ts";

export interface Reading {
  topic: string;
  prefetch: number;
  lanes(session: Session): Lanes;
  /** The spares of messages that are settled. It outlives a session. */
  spent: Set<string>;
  /** Resolves with false if the message was not acked. */
  handle(
    arrival: Arrival,
    ack: () => void,
    signal: AbortSignal,
  ): Promise<boolean>;
}

interface Held {
  arrival: Arrival;
  /** What stands for it on the broker, unless that is a spare on its way. */
  message?: Message;
  spare?: string;
}

const WORN_AT = 2;

export class QueueConsumer {
  readonly #rabbit: Connection;
  readonly #session: Session;
  readonly #channel: Channel;
  readonly #reading: Reading;
  readonly #lanes: Lanes;
  readonly #spared = new Map<string, Held>();
  #tag?: Promise<string>;
  /**
   * Set while a spare is being stored, so that nothing overtakes its message.
   */
  #intake?: Promise<void>;

  constructor(
    rabbit: Connection,
    session: Session,
    channel: Channel,
    reading: Reading,
  ) {
    this.#rabbit = rabbit;
    this.#session = session;
    this.#channel = channel;
    this.#reading = reading;
    this.#lanes = reading.lanes(session);
  }

  async start(): Promise<void> {
    // Cancelling makes the broker pass on any acks that it is still gathering.
    this.#session.onEnd(() => this.#cancel());
    await this.#channel.prefetch(this.#reading.prefetch);
    await this.#consume();
  }

  async #consume(): Promise<void> {
    if (this.#session.signal.aborted) return;
    const { topic } = this.#reading;
    await (this.#tag ??= this.#channel.consume(topic, (message) => {
      if (message) return this.#receive(message);
      this.#session.lose(new Error(`the queue ${topic} was deleted or moved`));
    }).then(({ consumerTag }) => consumerTag));
  }

  async #cancel(): Promise<void> {
    const tag = this.#tag;
    this.#tag = undefined;
    await tag?.then((known) => this.#channel.cancel(known)).catch(noop);
  }

  #receive(message: Message): void {
    const { headers = {} } = message.properties;
    const spare = headers["x-pump-spare"];
    if (this.#reading.spent.delete(spare)) return this.#ack(message);
    const original = this.#spared.get(spare);
    if (original && !original.message) return void (original.message = message);

    const held = {
      message,
      arrival: fromMessage(this.#reading.topic, message),
    };
    const worn = message.fields.redelivered &&
      countIn(headers["x-delivery-count"]) >= WORN_AT;
    if (!worn && !this.#intake) return this.#run(held);
    const before = this.#intake;
    const intake = this.#intake = this.#session.work(async () => {
      await Promise.all([before, worn && this.#replace(held)]);
      this.#run(held);
      if (this.#intake === intake) this.#intake = undefined;
    });
  }

  async #replace(held: Held): Promise<void> {
    const { topic, prefetch } = this.#reading;
    const { envelope, handledCount, origin } = held.arrival;
    const [worn, spare] = [held.message!, crypto.randomUUID()];
    const headers = {
      ...envelope.headers,
      ...origin,
      OriginalTopic: topic,
      HandledCount: handledCount,
      "x-pump-deliveries": envelope.deliveries,
      "x-pump-spare": spare,
    };
    this.#spared.set(spare, Object.assign(held, { spare, message: undefined }));
    const stored = await this.#rabbit
      .store(sourceQueue(topic), { ...envelope, headers })
      // A spare that has arrived was stored, though its confirm was lost.
      .then(() => true, () => held.message !== undefined);
    if (!stored) { // The queue may be full. The message is no worse off for it.
      this.#spared.delete(spare);
      return void Object.assign(held, { spare: undefined, message: worn });
    }
    if (prefetch === 1) await this.#cancel(); // Or the next one would overtake.
    this.#ack(worn);
    // A round trip, so that the ack has left before the handler can crash us.
    await this.#channel.prefetch(prefetch).catch(this.#session.lose);
  }

  #run(held: Held): void {
    const { handle, spent } = this.#reading;
    const ack = (): void => {
      if (held.message) this.#ack(held.message);
      else spent.add(held.spare!);
      if (held.spare === undefined) return;
      this.#spared.delete(held.spare);
      this.#consume().catch(this.#session.lose);
    };
    this.#lanes.add(undefined, (redeliveries, signal) => {
      held.arrival.redeliveries = redeliveries;
      return handle(held.arrival, ack, signal);
    });
  }

  #ack(message: Message): void {
    try {
      this.#channel.ack(message);
    } catch (error) {
      if (!isClosed(error)) throw error;
      this.#session.lose(error);
    }
  }
}
