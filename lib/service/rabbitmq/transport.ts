// SPDX-License-Identifier: MIT

// What ack, reject, defer and don't-ack mean on RabbitMQ, for a service.

import type { Transport } from "../transport/contract.ts";
import { transportOn } from "../transport/driver.ts";
import type { Receiver } from "../transport/receiver.ts";
import { noop, type Session } from "../transport/session.ts";
import { Connection, type RabbitMqOptions } from "./connection.ts";
import { QueueConsumer, type Reading } from "./consumer.ts";
import { letterStore } from "./dead-letters.ts";
import {
  deadLetterQueue,
  provision,
  sourceQueue,
  waitQueue,
} from "./queues.ts";

export type { RabbitMqOptions };

export async function connect(options: RabbitMqOptions): Promise<Transport> {
  const rabbit = await Connection.open(options);
  return transportOn({
    kind: "RabbitMQ",
    send: (topic, envelope) => rabbit.publish(sourceQueue(topic), envelope),
    sendCopy: (topic, copy) =>
      rabbit.store({ ...sourceQueue(topic), accepts: "durable" }, copy),
    receive: (receiver) => receive(rabbit, receiver),
    letters: (of) => letterStore(rabbit, of),
    close: () => rabbit.close(),
  });
}

async function receive<T>(
  rabbit: Connection,
  receiver: Receiver<T>,
): Promise<void> {
  const { subscription } = receiver;
  const { topic, delays, concurrency } = subscription;
  // With as many again fetched ahead, a free handler never waits for the
  // broker.
  const { prefetch = concurrency > 1 ? 2 * concurrency : 1 } = rabbit;
  const dlq = deadLetterQueue(topic);

  const handle: Reading["handle"] = (arrival, ack, signal) =>
    receiver.deliver({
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
    }, signal);

  const reading = {
    ...subscription,
    prefetch,
    handle,
    lanes: (session: Session) => receiver.lanes(session),
    spent: new Set<string>(),
  };
  await receiver.stayConnected(rabbit, async (session) => {
    const { connection, channel } = await rabbit.consumer(session);
    const waits = [...new Set(delays)].map((delay) => waitQueue(topic, delay));
    await provision(connection, [sourceQueue(topic), dlq, ...waits]);
    await new QueueConsumer(rabbit, session, channel, reading).start();
  });
}
