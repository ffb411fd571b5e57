// SPDX-License-Identifier: MIT

// What ack, reject, defer and don't-ack mean on RabbitMQ.

import { createHash } from "node:crypto";
import type { Channel, Message } from "amqplib";
import { type Delivery, pump } from "../lib/pump.ts";
import { type Session, stayConnected } from "../lib/session.ts";
import {
  checked,
  countIn,
  seal,
  type Subscription,
  type Transport,
} from "../lib/transport.ts";
import { sleep } from "../lib/wait.ts";
import { Connection, incurable, type RabbitMqOptions } from "./connection.ts";
import { consume, openChannel } from "./consumer.ts";
import { deadLetters } from "./dead-letters.ts";
import { publishable, toEnvelope } from "./message.ts";
import { deadLetterQueue, declare, queue, waitQueue } from "./queues.ts";

export type { RabbitMqOptions };

export async function connect(options: RabbitMqOptions): Promise<Transport> {
  const rabbit = await Connection.open(options);
  return {
    async send(topic, message) {
      const envelope = seal(message);
      const sent = message.copyOf ? publishable(envelope) : envelope;
      await rabbit.publish(queue(topic), sent);
      return envelope.id;
    },
    receive: (subscription) => receive(rabbit, subscription),
    deadLetters: (of) => deadLetters(rabbit, of),
    close: () => rabbit.close(),
    [Symbol.asyncDispose]: () => rabbit.close(),
  };
}

async function receive<T>(
  rabbit: Connection,
  given: Subscription<T>,
): Promise<void> {
  const subscription = checked(given);
  const { topic, delays, pause } = subscription;
  const dlq = deadLetterQueue(topic);

  // RabbitMQ's own delivery count takes in restarts, and from 4.3 leaves out
  // nacks, so we remember what we sent back. This also keeps the id that we
  // gave a message that had none.
  const nacked = new Map<string, { id: string; times: number }>();

  function toDelivery(
    message: Message,
    channel: Channel,
    session: Session,
  ): Delivery {
    const name = message.fields.redelivered ? fingerprint(message) : "";
    const before = nacked.get(name);
    nacked.delete(name);
    const envelope = toEnvelope(message, before?.id);
    const redeliveries = before?.times ?? 0;

    // If the channel has closed, the broker has taken the message back.
    function settle(how: "ack" | "nack"): void {
      try {
        channel[how](message);
      } catch (error) {
        session.lose(error);
      }
    }

    return {
      envelope,
      handledCount: countIn(envelope, "HandledCount"),
      redeliveries,

      ack: () => settle("ack"),

      // A nack comes straight back, at the queue's head, so we pause first.
      async dontAck() {
        const times = redeliveries + 1;
        nacked.set(fingerprint(message), { id: envelope.id, times });
        // Another receiver may finish what we sent back, so forget the oldest.
        if (nacked.size > 10_000) nacked.delete(nacked.keys().next().value!);
        await sleep(pause, session.signal);
        settle("nack");
      },

      // RabbitMQ's own dead-lettering can't carry a reason, so we copy.
      copyToDlq: (copy) => rabbit.publish(dlq, publishable(copy)),

      // Nobody reads a wait queue. The copy expires there, back to the source.
      copyToWaitQueue: (copy, delay) =>
        rabbit.publish(waitQueue(topic, delay), publishable(copy)),
    };
  }

  const { broker, prefetch } = rabbit;
  const listener = { ...subscription, broker, queue: topic, incurable };
  await stayConnected(listener, async (session) => {
    const channel = await openChannel(rabbit, session);
    const waits = delays.map((delay) => waitQueue(topic, delay));
    for (const q of [queue(topic), dlq, ...waits]) await declare(channel, q);
    await channel.prefetch(prefetch);
    await consume(channel, session, topic, (message) => {
      return pump(toDelivery(message, channel, session), subscription);
    });
    session.ready();
  });
}

function fingerprint({ properties, content }: Message): string {
  const hash = createHash("sha256").update(content).digest("base64");
  return `${hash} ${properties.messageId}`;
}
