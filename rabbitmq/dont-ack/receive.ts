// SPDX-License-Identifier: MIT
import amqplib, { type ConsumeMessage } from "amqplib";
import { dontAckOnError, type Message, pump } from "../../lib/service/pump.ts";
import { SOCKET } from "../../lib/service/rabbitmq/client.ts";
import { store } from "../../lib/service/rabbitmq/store.ts";
import { type Greeting, parse } from "../../lib/sample/greeting.ts";
import { guard, listen, read, supervise } from "../../lib/sample/rabbitmq.ts";
import { log, readFlags } from "../../lib/sample/script.ts";
import { sleep } from "../../lib/service/transport/session.ts";

const { topic, failures } = readFlags({
  topic: "greeting.dont-ack",
  failures: 2,
});

function greet({ body, attempt }: Message<Greeting>): void {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 5 === 0 && attempt <= failures) {
    throw new Error("the database is down");
  }
  log.info(`handled ${body.greeting}`);
}

// Nothing may overtake it, so any error leaves the message on the broker.
const handler = dontAckOnError(greet);

// If the connection breaks, this runs again from the top.
await listen(topic, async (url, session) => {
  const connection = await amqplib.connect(url, SOCKET);
  const channel = await connection.createConfirmChannel();
  supervise(session, connection, channel);

  // By default, a quorum queue drops a message after 21 deliveries.
  const keep = { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 };
  await channel.assertQueue(topic, { arguments: keep });
  // Only unreadable messages go to the DLQ.
  const dlq = `${topic}.dlq`;
  const patient = { "x-consumer-timeout": 2 ** 31 - 1 }; // dlq.ts never acks.
  await channel.assertQueue(dlq, { arguments: { ...keep, ...patient } });

  async function onMessage(message: ConsumeMessage): Promise<void> {
    await pump({
      ...read(topic, message),
      // An ack deletes the message from the queue.
      ack: () => channel.ack(message),
      // A nack puts it back at the head of the queue at once, so pause first.
      async dontAck() {
        await sleep(1000, session.signal);
        channel.nack(message, false, /* requeue */ true);
      },
      // This resolves once RabbitMQ has confirmed the copy. Then the pump acks.
      copyToDlq: (copy) => store(channel, dlq, copy),
    }, { topic, parse, handler, log });
  }

  await channel.prefetch(1); // One at a time, so that none overtakes.
  await channel.consume(topic, guard(session, onMessage));
});
