// SPDX-License-Identifier: MIT

// What ack, reject, defer and don't-ack mean on RabbitMQ, for a service.

import type { Transport } from "../transport/contract.ts";
import { transportOn } from "../transport/driver.ts";
import { isOrdered } from "../transport/ordered.ts";
import type { Binding, RabbitMqName } from "../transport/rabbitmq-name.ts";
import type { Receiver } from "../transport/receiver.ts";
import { type Session, unlessStalled, within } from "../transport/session.ts";
import {
  channelFor,
  Connection,
  type RabbitMqOptions,
  STALL_MS,
} from "./client/connection.ts";
import { againIfNoClassic } from "./client/exclusive.ts";
import { isSingleActive } from "./client/inspect.ts";
import { PATIENCE_MS } from "./client/link.ts";
import { Order } from "./receive/order.ts";
import { warnOfExpiry } from "./receive/retention.ts";
import { QueueConsumer, type Reading } from "./receive/consumer.ts";
import { letterStore } from "./dlq/dead-letters.ts";
import { ReconnectingBroker } from "./client/errors.ts";
import { deadLetterQueue, waitQueue } from "./client/queues.ts";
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
    sendCopy: (topic, copy) => publisher.sendCopy(topic, copy),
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
  let hasDelivered = false;
  const isWanted = () => concurrency === 1 || isOrdered(topic, hasDelivered);
  const dial = () => rabbit.dial();
  const ownOrder = new Order({ topic, publisher, log, dial, isWanted });
  let hasCheckedDlq = false;
  const dlq = deadLetterQueue(topic);
  const waits = [...new Set(delays)].map((delay) => waitQueue(topic, delay));

  const handle: Reading["handle"] = (arrival, ack, signal, wait) => {
    hasDelivered = true;
    return receiver.deliver({
      envelope: arrival.envelope,
      handledCount: arrival.handledCount,
      redeliveries: arrival.redeliveries,
      origin: arrival.origin,
      wait,
      ack,
      // RabbitMQ's own dead-lettering can't carry a reason, so we copy.
      copyToDlq: (copy) => unlessStalled(publisher.store(dlq, copy), signal),
      // Nobody reads a wait queue. The copy expires there, back to the source.
      copyToWaitQueue: (copy, ms) =>
        unlessStalled(publisher.store(waitQueue(topic, ms), copy), signal),
    }, signal);
  };

  const lasting = { source, concurrency, prefetch, publisher, log, handle };

  async function open(session: Session): Promise<void> {
    const link = await rabbit.linkFor(session);
    const connection = await link.opened;
    const traits = await source.prepare(connection, [dlq, ...waits]);
    // Once we consume, an answer would wait behind the deliveries.
    if (!hasCheckedDlq) await warnOfExpiry(connection, dlq, log);
    hasCheckedDlq = true;
    const channel = await channelFor(session, connection);
    const order = isSingleActive(traits) ? undefined : ownOrder;
    await order?.takeOver(link, channel, session.signal);
    session.signal.throwIfAborted(); // Or we would use up deliveries.
    const lanes = receiver.lanes(session);
    const finish = () => lanes.close().then(() => receiver.waitIfStopping());
    const reading = { ...lasting, traits, order, lanes, finish };
    const consumer = new QueueConsumer(session, channel, reading);
    await within(PATIENCE_MS, consumer.start(connection));
    broker.hasWorked = true;
  }

  const openOrGiveUp = (session: Session) =>
    unlessStalled(open(session), session.signal, STALL_MS);
  await againIfNoClassic(() => receiver.stayConnected(broker, openOrGiveUp));
}
