// SPDX-License-Identifier: MIT

// What ack, reject, defer and don't-ack mean on Kafka.

import { type Delivery, pump } from "../lib/pump.ts";
import { type Session, stayConnected } from "../lib/session.ts";
import {
  checked,
  countIn,
  dlqOf,
  seal,
  type Subscription,
  type Transport,
  waitQueueOf,
} from "../lib/transport.ts";
import { Connection, type KafkaOptions } from "./connection.ts";
import { consume, type Fetched, type Settled } from "./consumer.ts";
import { deadLetters } from "./dead-letters.ts";
import { hasCode, incurable } from "./errors.ts";
import { checkGroup, delayOf, retryTopics } from "./group.ts";
import { toEnvelope, withOrigin } from "./record.ts";

export type { KafkaOptions };

/** The group, by default the topic, also names the DLQ and the retry topics. */
export interface KafkaName {
  topic: string;
  group?: string;
}

export async function connect(
  options: KafkaOptions,
): Promise<Transport<KafkaName>> {
  const kafka = await Connection.open(options);
  return {
    async send(topic, message) {
      const envelope = seal(message);
      await kafka.produce(topic, envelope, message.copyOf);
      return envelope.id;
    },
    receive: (subscription) => receive(kafka, subscription),
    deadLetters: (of) => deadLetters(kafka, of),
    close: () => kafka.close(),
    [Symbol.asyncDispose]: () => kafka.close(),
  };
}

async function receive<T>(
  kafka: Connection,
  given: KafkaName & Subscription<T>,
): Promise<void> {
  const subscription = checked(given);
  const { topic, delays, pause } = subscription;
  const { group = topic } = given;

  function toDelivery(fetched: Fetched, session: Session): Delivery {
    const envelope = toEnvelope(fetched);
    return {
      envelope,
      handledCount: countIn(envelope, "HandledCount"),
      redeliveries: fetched.redeliveries,

      // Kafka keeps one position for a partition: an ack moves it on.
      ack: fetched.resolve,

      // Kafka has no nack, so we rewind, and pause this partition alone.
      dontAck: () => Promise.resolve(fetched.rewind(pause)),

      copyToDlq: (copy) =>
        kafka.produce(dlqOf(group), withOrigin(copy, fetched, topic), topic),

      // Kafka has no delay either, so each delay is a topic that we read late.
      async copyToWaitQueue(copy, delay) {
        const record = withOrigin(copy, fetched, topic);
        try {
          await kafka.produce(waitQueueOf(group, delay), record, topic);
        } catch (error) {
          // A deleted topic comes back empty, so we must forget our place.
          if (hasCode(error, /UNKNOWN_TOPIC/)) session.lose(error);
          throw error;
        }
      },
    };
  }

  /**
   * A record in a retry topic is due its topic's delay after it was written.
   */
  function timeUntilDue(fetched: Fetched): number {
    const delay = delayOf(group, fetched.topic);
    if (!delay) return 0;
    const written = +fetched.record.timestamp + 1; // It is rounded down.
    return Math.min(delay, written + delay - Date.now());
  }

  const { broker } = kafka;
  const listener = { ...subscription, broker, queue: topic, incurable };
  const settled: Settled = new Map();
  await stayConnected(listener, async (session) => {
    // Replayed letters come through the retry topic that has no delay.
    const waits = [0, ...delays].map((delay) => waitQueueOf(group, delay));
    await kafka.declare(topic, [dlqOf(group), ...waits]);
    const retries = await retryTopics(kafka, group);
    const topics = [...new Set([topic, ...waits, ...retries])];

    await consume(kafka, session, {
      group,
      topics,
      settled,
      onJoin: () => checkGroup(kafka, session, group, topics),
      onRecord(fetched) {
        const wait = fetched.topic === topic ? 0 : timeUntilDue(fetched);
        if (wait > 0) return fetched.postpone(wait);
        return pump(toDelivery(fetched, session), subscription);
      },
    });
  });
}
