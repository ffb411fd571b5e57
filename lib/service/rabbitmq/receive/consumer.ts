// SPDX-License-Identifier: MIT

// Feeds a queue's messages to the lanes, in order, without wearing them out.
//
// A quorum queue drops a message that it has taken back too often. So we never
// nack: a message that is not acked stays with us, and runs again. Only a stop,
// a crash or the consumer timeout returns it, to its place. Once it has used
// half of the queue's limit we move it to the back, where its count starts
// afresh: it loses its place, not its life.

import { setImmediate } from "node:timers";
import type { Channel, ChannelModel, Message } from "amqplib";
import { type Arrival, countIn } from "../../envelope.ts";
import { errorText, type Log } from "../../report.ts";
import type { Lanes } from "../../transport/lanes.ts";
import { noop, type Session, within } from "../../transport/session.ts";
import { Acks } from "./acks.ts";
import { onEndWithin, STALL_MS } from "../client/connection.ts";
import type { Traits } from "../client/inspect.ts";
import { DELIVERIES, fromMessage } from "../client/message.ts";
import type { Publisher } from "../client/publisher.ts";
import { sourceQueue } from "../client/queues.ts";
import type { Source } from "./source.ts";

export interface Reading {
  source: Source;
  traits: Traits;
  prefetch: number;
  publisher: Publisher;
  lanes: Lanes;
  log: Log;
  /** Resolves with false if the message was not acked. */
  handle(
    arrival: Arrival,
    ack: () => void,
    signal: AbortSignal,
  ): Promise<boolean>;
}

export class QueueConsumer {
  readonly #session: Session;
  readonly #channel: Channel;
  readonly #reading: Reading;
  readonly #acks: Acks;
  readonly #limit: number;
  /** Set while messages are being moved. Those behind them wait for it. */
  #moving?: Promise<void>;

  constructor(session: Session, channel: Channel, reading: Reading) {
    this.#session = session;
    this.#channel = channel;
    this.#reading = reading;
    this.#acks = new Acks(channel);
    this.#limit = reading.source.limit(reading.traits);
  }

  async start(connection: ChannelModel): Promise<void> {
    const { source, prefetch } = this.#reading;
    await this.#channel.prefetch(prefetch);
    const { consumerTag } = await this.#channel.consume(source.topic, (got) => {
      if (got) return this.#receive(got);
      within(5 * STALL_MS, source.explainCancel(connection))
        .catch(this.#session.lose);
    });
    onEndWithin(this.#session, () => this.#leave(consumerTag));
  }

  async #leave(consumerTag: string): Promise<void> {
    this.#sendAcks();
    const { type, arguments: args } = this.#reading.traits;
    if (type === "quorum") {
      // A cancel makes sure of our last acks. But it would also let the standby
      // of a single active consumer overtake the messages that we still hold.
      const mayHaveStandby = !args || args["x-single-active-consumer"];
      if (mayHaveStandby) await this.#acks.letLand();
      else await this.#channel.cancel(consumerTag).catch(noop);
    }
    await this.#channel.close();
  }

  #receive(message: Message): void {
    const { source, publisher } = this.#reading;
    const { all, counted } = this.#returnsOf(message);
    const arrival = fromMessage(source.topic, message, all);
    const { replyTo } = message.properties;
    this.#acks.onDelivery(message);
    source.noteExchange(arrival.envelope.exchange);
    if (replyTo) publisher.noteReplyQueue(replyTo);

    const worn = counted > 0 && counted >= this.#limit / 2;
    if (!worn && !this.#moving) return this.#run(message, arrival);
    // No handler may start, and crash us, before the worn ones are safe.
    const before = this.#moving;
    const moving = this.#session.work(async () => {
      const moved = worn && await this.#moveToBack(message, arrival, counted);
      await before;
      if (!moved) this.#run(message, arrival);
      if (this.#moving === moving) this.#moving = undefined;
    });
    this.#moving = moving;
  }

  /** From RabbitMQ 4.3, only some returns are counted towards the limit. */
  #returnsOf(
    { fields, properties }: Message,
  ): { all: number; counted: number } {
    // Unless the queue has just written them, the counts are a sender's own.
    if (!fields.redelivered) return { all: 0, counted: 0 };
    if (this.#reading.traits.type === "classic") return { all: 1, counted: 0 };
    const counted = countIn(properties.headers?.["x-delivery-count"]);
    const acquired = countIn(properties.headers?.["x-acquired-count"]);
    return { all: acquired || counted || 1, counted };
  }

  /** Copy first, ack second. Resolves with whether the copy was stored. */
  async #moveToBack(
    message: Message,
    { envelope, handledCount, origin }: Arrival,
    returns: number,
  ): Promise<boolean> {
    const { source: { topic }, publisher, prefetch, log } = this.#reading;
    const headers = {
      ...envelope.headers,
      ...origin,
      OriginalTopic: topic,
      HandledCount: handledCount,
      [DELIVERIES]: envelope.deliveries! - 1, // No handler has seen this one.
    };
    const what = `${envelope.id} to the back of ${topic}, as it has used ` +
      `${returns} of its delivery limit of ${this.#limit}`;
    try {
      await publisher.store(sourceQueue(topic), { ...envelope, headers });
    } catch (refusal) {
      log.warn(`could not move ${what}: ${errorText(refusal)}`);
      return false;
    }
    log.warn(`moved ${what}`);
    this.#acks.add(message);
    this.#sendAcks();
    // A round trip, so that the ack has arrived before a handler can crash us.
    await within(5 * STALL_MS, this.#channel.prefetch(prefetch))
      .catch(this.#session.lose);
    return true;
  }

  #run(message: Message, arrival: Arrival): void {
    const ack = (): void => {
      const isFirst = this.#acks.add(message);
      if (this.#reading.prefetch === 1) this.#sendAcks(); // No other can follow.
      else if (isFirst) setImmediate(this.#sendAcks);
    };
    this.#reading.lanes.add(undefined, (redeliveries, signal) => {
      arrival.redeliveries = redeliveries;
      return this.#reading.handle(arrival, ack, signal);
    });
  }

  /** If the channel has closed, the broker has taken those messages back. */
  readonly #sendAcks = (): void => {
    try {
      this.#acks.send();
    } catch (error) {
      this.#session.lose(error);
    }
  };
}
