// SPDX-License-Identifier: MIT

// What ack, reject, defer and don't-ack mean on RabbitMQ, for a service.

import type { Subscription, Transport } from "../transport/contract.ts";
import { checked, checkFromBeginning, seal } from "../transport/options.ts";
import { deliverTo } from "../transport/receiver.ts";
import { noop, stayConnected } from "../transport/session.ts";
import { Connection, type RabbitMqOptions } from "./connection.ts";
import { QueueConsumer, type Reading } from "./consumer.ts";
import { deadLetters } from "./dead-letters.ts";
import {
  deadLetterQueue,
  provision,
  sourceQueue,
  waitQueue,
} from "./queues.ts";

export type { RabbitMqOptions };

export async function connect(options: RabbitMqOptions): Promise<Transport> {
  const rabbit = await Connection.open(options);
  return {
    async send(topic, message) {
      const envelope = seal(topic, message);
      await rabbit.publish(sourceQueue(topic), envelope);
      return envelope.id;
    },
    sendCopy: (topic, copy) =>
      rabbit.store({ ...sourceQueue(topic), accepts: "durable" }, copy),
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
  checkFromBeginning(given, "RabbitMQ");
  rabbit.checkOpen();
  const { topic, delays, concurrency } = subscription;
  // With as many again fetched ahead, a free handler never waits for the
  // broker.
  const { prefetch = concurrency > 1 ? 2 * concurrency : 1 } = rabbit;
  const dlq = deadLetterQueue(topic);
  const deliver = deliverTo(subscription);

  const handle: Reading["handle"] = (arrival, ack) =>
    deliver({
      envelope: arrival.envelope,
      handledCount: arrival.handledCount,
      redeliveries: arrival.redeliveries,
      origin: arrival.origin,
      ack,
      // No nack: the consumer keeps it, and runs it again after the pause.
      dontAck: noop,
      // RabbitMQ's own dead-lettering can't carry a reason, so we copy.
      copyToDlq: (copy) => rabbit.store(dlq, copy),
      // Nobody reads a wait queue. The copy expires there, back to the source.
      copyToWaitQueue: (copy, ms) => rabbit.store(waitQueue(topic, ms), copy),
    });

  const reading = {
    ...subscription,
    prefetch,
    handle,
    spent: new Set<string>(),
  };
  const listener = { ...subscription, queue: topic };
  await stayConnected(rabbit, listener, async (session) => {
    const { connection, channel } = await rabbit.consumer(session);
    const waits = [...new Set(delays)].map((delay) => waitQueue(topic, delay));
    await provision(connection, [sourceQueue(topic), dlq, ...waits]);
    await new QueueConsumer(rabbit, session, channel, reading).start();
  });
}
