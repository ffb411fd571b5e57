// SPDX-License-Identifier: MIT
import amqplib, { type ChannelModel, type ConsumeMessage } from "amqplib";
import { dontAckOnError, type Headers, pump } from "../../lib/pump.ts";
import * as script from "../../lib/script.ts";

const { fail, log, parse } = script;
const { topic, failures } = script.readFlags({
  topic: "greeting.dont-ack",
  failures: 2,
});

// Nothing may pass it, so any error leaves the message on the broker.
const handler = dontAckOnError<script.Greeting>(({ body, attempt }) => {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 5 === 0 && attempt <= failures) {
    throw new Error("the database is down");
  }
  log.info(`handled ${body.greeting}`);
});

// amqplib calls `setup` for each connection, and reconnects by itself.
const recovery = { setup, initialMaxRetries: 0, maxDelay: 5000 };
const options = { recovery, noDelay: true, timeout: 7000 };
const rabbit = await amqplib.connect(await script.rabbitmqUrl(), options);
rabbit.on("error", () => {}); // The next event follows.
rabbit.on("reconnect-scheduled", (e) => log.warn(`reconnecting: ${e.error}`));

async function setup(connection: ChannelModel): Promise<void> {
  const channel = await connection.createConfirmChannel();
  let open = true;
  channel.on("error", fail).on("close", () => open = false);
  // A copy for a missing queue is confirmed too, but it is returned first.
  channel.on("return", ({ fields }) => fail(`${fields.routingKey} is gone`));

  // By default, a quorum queue drops a message after 21 deliveries.
  const keep = { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 };
  await channel.assertQueue(topic, { arguments: keep });
  // Only an unreadable message goes to the DLQ, for no retry could mend it.
  const patient = { ...keep, "x-consumer-timeout": 2 ** 31 - 1 }; // For dlq.ts.
  await channel.assertQueue(`${topic}.dlq`, { arguments: patient });

  async function onMessage(message: ConsumeMessage): Promise<void> {
    const { content: body, properties: { headers = {}, ...kept } } = message;
    const id = kept.messageId ||= crypto.randomUUID();
    headers.OriginalExchange ??= message.fields.exchange;
    headers.OriginalRoutingKey ??= message.fields.routingKey;
    // A copy must not expire, go to other queues, or pass for a loop.
    kept.expiration = kept.userId = undefined;
    for (const name of ["CC", "BCC", "x-death"]) delete headers[name];
    async function copyTo(queue: string, headers: Headers): Promise<void> {
      const safe = { ...kept, headers, persistent: true, mandatory: true };
      channel.sendToQueue(queue, body, safe);
      await channel.waitForConfirms(); // Only now is the copy on disk.
    }
    // The queue counts how often it has come back. Version 4.3 renamed that.
    const count = headers["x-acquired-count"] ?? headers["x-delivery-count"];
    await pump({
      id,
      body,
      headers,
      redeliveries: message.fields.redelivered ? count : 0,
      ack: () => open && channel.ack(message),
      // Pause, then nack: the message goes back to the head of the queue.
      dontAck: () => setTimeout(() => open && channel.nack(message), 1000),
      copyToDlq: (copy) => copyTo(`${topic}.dlq`, copy),
    }, { topic, parse, handler, log });
  }

  let inHand = Promise.resolve();
  await channel.prefetch(1); // One at a time.
  log.info(`waiting for messages on ${topic}`);
  const { consumerTag } = await channel.consume(topic, (message) => {
    if (!message) return fail(`RabbitMQ stopped our consumer on ${topic}`);
    inHand = inHand.then(() => onMessage(message)).catch(fail);
  });
  script.onCtrlC(async () => {
    await channel.cancel(consumerTag);
    await inHand;
    open = false;
    await channel.close(); // It first passes on our last ack.
  });
}
