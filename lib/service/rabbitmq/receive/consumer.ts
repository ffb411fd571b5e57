// SPDX-License-Identifier: MIT

// Feeds a queue's messages to the lanes, in order, sparing its delivery limit.
//
// A quorum queue drops a message that it has taken back too often. So a message
// that is not acked stays with us, and runs again. Only a stop, a crash or the
// consumer timeout returns it: ahead of the messages that were never delivered,
// but behind any that were returned earlier. Once it has used half of the limit
// we move it to the back, where its count starts afresh.

import { AsyncResource } from "node:async_hooks";
import { setMaxListeners } from "node:events";
import { setImmediate } from "node:timers";
import type { Channel, ChannelModel, Message } from "amqplib";
import { type Arrival, countIn } from "../../envelope.ts";
import { errorText, type Log } from "../../report.ts";
import type { Lanes, Wait } from "../../transport/lanes.ts";
import {
  noop,
  type Session,
  sleep,
  unlessStalled,
  within,
} from "../../transport/session.ts";
import { Acks } from "./acks.ts";
import { STALL_MS } from "../client/connection.ts";
import { isSingleActive, type Traits } from "../client/inspect.ts";
import { DELIVERIES, fromMessage } from "../client/message.ts";
import type { Publisher } from "../client/publisher.ts";
import { count, sourceQueue } from "../client/queues.ts";
import { lookOut } from "./lookout.ts";
import type { Order } from "./order.ts";
import type { Source } from "./source.ts";

export interface Reading {
  source: Source;
  traits: Traits;
  prefetch: number;
  concurrency: number;
  publisher: Publisher;
  lanes: Lanes;
  /** There is none where the queue keeps the order itself. */
  order?: Order;
  /** Waits for the running handlers: in a stop, for as long as they take. */
  finish(): Promise<void>;
  log: Log;
  /** Resolves with false if the message was not acked. */
  handle(
    arrival: Arrival,
    ack: () => void,
    signal: AbortSignal,
    wait: Wait,
  ): Promise<boolean>;
}

const HANDOVER_MS = 50;

export class QueueConsumer {
  readonly #session: Session;
  readonly #channel: Channel;
  readonly #reading: Reading;
  readonly #acks: Acks;
  readonly #limit: number;
  /** The messages that we hold, and that no handler has. */
  readonly #waiting = new Set<Message>();
  /** Set while messages are being moved. Those behind them wait for it. */
  #moving?: Promise<void>;
  #state: "consuming" | "handing over" | "leaving" = "consuming";

  constructor(session: Session, channel: Channel, reading: Reading) {
    this.#session = session;
    this.#channel = channel;
    this.#reading = reading;
    this.#acks = new Acks(channel);
    this.#limit = reading.source.limit(reading.traits);
    setMaxListeners(0, session.signal); // Every move listens.
  }

  async start(connection: ChannelModel): Promise<void> {
    const { source, prefetch, order, finish } = this.#reading;
    const session = this.#session;
    // The channel stays open for a slow handler's ack, unless that could keep a
    // standby waiting.
    if (!this.#mayHaveStandby) {
      session.signal.addEventListener("abort", () => session.waitFor(finish()));
    }
    await this.#channel.prefetch(prefetch);
    const { consumerTag } = await this.#channel.consume(source.topic, (got) => {
      if (got) return this.#receive(got);
      within(5 * STALL_MS, source.explainCancel(connection))
        .catch(this.#session.lose);
    });
    session.onEnd(() => within(2 * STALL_MS, this.#leave(consumerTag)));
    // A handover fails only with the channel, whose messages have then gone back.
    lookOut(this.#channel, source.topic, session.signal, order?.onLook)
      .catch(session.lose)
      .then(() => this.#handOver(consumerTag)).catch(noop);
  }

  /** A cancel would let a standby overtake the messages that we still hold. */
  get #mayHaveStandby(): boolean {
    const { traits } = this.#reading;
    return !traits.arguments || isSingleActive(traits);
  }

  /**
   * While the last handlers finish, gives back what we won't start, once another
   * receiver is there to take it. Until then it is better returned with theirs,
   * in order, as the channel closes.
   */
  async #handOver(consumerTag: string): Promise<void> {
    if (this.#mayHaveStandby) return;
    while (this.#state !== "leaving") {
      if (this.#state === "handing over") {
        for (const message of this.#waiting) this.#acks.requeue(message);
        this.#waiting.clear();
      } else if (await this.#hasSuccessor()) {
        this.#state = "handing over";
        await this.#channel.cancel(consumerTag);
      }
      await sleep(HANDOVER_MS);
    }
  }

  async #hasSuccessor(): Promise<boolean> {
    const queue = await count(this.#channel, this.#reading.source.topic);
    return queue.consumerCount > 1 && this.#state === "consuming";
  }

  async #leave(consumerTag: string): Promise<void> {
    const mayCancel = this.#state === "consuming" && !this.#mayHaveStandby;
    this.#state = "leaving";
    this.#sendAcks();
    if (this.#reading.traits.type === "quorum") {
      // A cancel makes sure of our last acks.
      if (mayCancel) await this.#channel.cancel(consumerTag).catch(noop);
      else await this.#acks.letLand();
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

    const atRisk = counted > 0 && counted >= this.#limit / 2;
    if (!atRisk && !this.#moving) return this.#run(message, arrival);
    // No handler may start, and crash us, before those at risk are safe.
    const before = this.#moving;
    const moving = this.#session.work(async () => {
      const moved = atRisk && await this.#moveToBack(message, arrival, counted);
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
    const { signal, lose } = this.#session;
    try {
      const copy = { ...envelope, headers };
      await unlessStalled(publisher.store(sourceQueue(topic), copy), signal);
    } catch (refusal) {
      log.warn(`could not move ${what}: ${errorText(refusal)}`);
      return false;
    }
    log.warn(`moved ${what}`);
    this.#acks.add(message);
    this.#sendAcks();
    // A round trip, so that the ack has arrived before a handler can crash us.
    await unlessStalled(this.#channel.prefetch(prefetch), signal).catch(lose);
    return true;
  }

  #run(message: Message, arrival: Arrival): void {
    const ack = (): void => {
      const isFirst = this.#acks.add(message);
      if (this.#reading.prefetch === 1) this.#sendAcks(); // No other can follow.
      else if (isFirst) setImmediate(this.#sendAcks);
    };
    this.#waiting.add(message);
    const { lanes, concurrency, source, handle } = this.#reading;
    // Tracing gives each delivery an async context, which its handler must keep.
    const scope = new AsyncResource("PumpDelivery");
    const lane = concurrency === 1 ? source.topic : undefined;
    lanes.add(lane, async (redeliveries, signal, wait) => {
      this.#waiting.delete(message);
      arrival.redeliveries = redeliveries;
      const settled = await scope.runInAsyncScope(
        handle,
        null,
        arrival,
        ack,
        signal,
        wait,
      );
      if (!settled) this.#waiting.add(message);
      return settled;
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
