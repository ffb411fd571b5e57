// SPDX-License-Identifier: MIT

// What ack, reject, defer and don't-ack mean on RabbitMQ, for a service.

import type { Transport } from "../transport/contract.ts";
import { transportOn } from "../transport/driver.ts";
import type { Binding, RabbitMqName } from "../transport/rabbitmq-name.ts";
import type { Receiver } from "../transport/receiver.ts";
import { noop, type Session } from "../transport/session.ts";
import {
  channelFor,
  Connection,
  type RabbitMqOptions,
  STALL_MS,
} from "./client/connection.ts";
import { QueueConsumer, type Reading } from "./receive/consumer.ts";
import { letterStore } from "./dlq/dead-letters.ts";
import { ReconnectingBroker } from "./client/errors.ts";
import { unlessStalled } from "./client/link.ts";
import { deadLetterQueue, sourceQueue, waitQueue } from "./client/queues.ts";
import { Source } from "./receive/source.ts";

export type { Binding, RabbitMqName, RabbitMqOptions };

export async function connect(
  options: RabbitMqOptions,
): Promise<Transport<RabbitMqName>> {
  const rabbit = await Connection.open(options);
  const { publisher } = rabbit;
  return transportOn<RabbitMqName>({
    kind: "RabbitMQ",
    send: (topic, envelope) => publisher.send(topic, envelope),
    sendCopy: (topic, copy) =>
      publisher.store({ ...sourceQueue(topic), accepts: "durable" }, copy),
    publish: (exchange, key, envelope) =>
      publisher.publish(exchange, key, envelope),
    receive: (receiver, name) => receive(rabbit, receiver, name),
    letters: (of) => letterStore(rabbit, of),
    close: () => rabbit.close(),
  });
}

async function receive<T>(
  rabbit: Connection,
  receiver: Receiver<T>,
  name: RabbitMqName,
): Promise<void> {
  const { topic, delays, concurrency, log } = receiver.subscription;
  // With as many again fetched ahead, a free handler never waits for the
  // broker.
  const { publisher, prefetch = concurrency > 1 ? 2 * concurrency : 1 } =
    rabbit;
  const broker = new ReconnectingBroker(rabbit.name);
  const source = new Source(name, log);
  const dlq = deadLetterQueue(topic);
  const waits = [...new Set(delays)].map((delay) => waitQueue(topic, delay));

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
      copyToDlq: (copy) => publisher.store(dlq, copy),
      // Nobody reads a wait queue. The copy expires there, back to the source.
      copyToWaitQueue: (copy, ms) =>
        publisher.store(waitQueue(topic, ms), copy),
    }, signal);

  async function open(session: Session): Promise<void> {
    const connection = await (await rabbit.linkFor(session)).opened;
    const traits = await source.prepare(connection, [dlq, ...waits]);
    const channel = await channelFor(session, connection);
    session.signal.throwIfAborted(); // Or we would wear messages for nothing.
    const lanes = receiver.lanes(session);
    const reading = { source, traits, prefetch, publisher, lanes, log, handle };
    await new QueueConsumer(session, channel, reading).start(connection);
    broker.hasWorked = true;
  }

  await receiver.stayConnected(
    broker,
    (session) => unlessStalled(open(session), session.signal, STALL_MS),
  );
}
