// SPDX-License-Identifier: MIT
import amqplib, { type ConsumeMessage } from "amqplib";
import {
  type Message,
  pump,
  rejectMessageOnError,
} from "../../lib/service/pump.ts";
import { SOCKET } from "../../lib/service/rabbitmq/client.ts";
import { store } from "../../lib/service/rabbitmq/store.ts";
import { type Greeting, parse } from "../../lib/sample/greeting.ts";
import { guard, listen, read, supervise } from "../../lib/sample/rabbitmq.ts";
import { log, readFlags } from "../../lib/sample/script.ts";
import { sleep } from "../../lib/service/transport/session.ts";

const { topic, fixed } = readFlags({ topic: "greeting.reject", fixed: false });

function greet({ body, attempt }: Message<Greeting>): void {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 5 === 0 && !fixed) {
    throw new Error("multiples of 5 hit a bug");
  }
  log.info(`handled ${body.greeting}`);
}

// Trying again won't help, so any error sends the message to the DLQ.
const handler = rejectMessageOnError(greet);

// If the connection breaks, this runs again from the top.
await listen(topic, async (url, session) => {
  const connection = await amqplib.connect(url, SOCKET);
  const channel = await connection.createConfirmChannel();
  supervise(session, connection, channel);

  // By default, a quorum queue drops a message after 21 deliveries.
  const keep = { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 };
  await channel.assertQueue(topic, { arguments: keep });
  // RabbitMQ's own dead-lettering can't carry our error, so we copy to a DLQ.
  const dlq = `${topic}.dlq`;
  const patient = { "x-consumer-timeout": 2 ** 31 - 1 }; // dlq.ts never acks.
  await channel.assertQueue(dlq, { arguments: { ...keep, ...patient } });

  async function onMessage(message: ConsumeMessage): Promise<void> {
    await pump({
      ...read(topic, message),
      // An ack deletes the message from the queue.
      ack: () => channel.ack(message),
      // If RabbitMQ refuses the copy, pause, and put the message back.
      async dontAck() {
        await sleep(1000, session.signal);
        channel.nack(message, false, /* requeue */ true);
      },
      // This resolves once RabbitMQ has confirmed the copy. Then the pump acks.
      copyToDlq: (copy) => store(channel, dlq, copy),
    }, { topic, parse, handler, log });
  }

  await channel.prefetch(1); // One at a time.
  await channel.consume(topic, guard(session, onMessage));
});
