// SPDX-License-Identifier: MIT
import amqplib, { type ChannelModel, type ConsumeMessage } from "amqplib";
import { deferMessageOnError, type Headers, pump } from "../../lib/pump.ts";
import * as script from "../../lib/script.ts";

const { fail, log, parse } = script;
const { topic, failures, delays } = script.readFlags({
  topic: "greeting.defer",
  failures: 2,
  delays: [1000, 2000, 4000],
});

// It may work later, so any error sets the message aside for the next delay.
const handler = deferMessageOnError<script.Greeting>(({ body, attempt }) => {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 3 === 0 && attempt <= failures) {
    throw new Error("the service is busy");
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
  const patient = { ...keep, "x-consumer-timeout": 2 ** 31 - 1 }; // For dlq.ts.
  await channel.assertQueue(`${topic}.dlq`, { arguments: patient });

  // Nobody reads a wait queue. Its messages expire, back into the source.
  for (const ms of delays) {
    await channel.assertQueue(`${topic}.retry.${ms}`, {
      messageTtl: ms,
      deadLetterExchange: "",
      deadLetterRoutingKey: topic,
      overflow: "reject-publish", // The next line needs this one.
      arguments: { ...keep, "x-dead-letter-strategy": "at-least-once" },
    });
  }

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
    await pump({
      id,
      body,
      headers,
      ack: () => open && channel.ack(message),
      dontAck: () => setTimeout(() => open && channel.nack(message), 1000),
      copyToWaitQueue: (copy, ms) => copyTo(`${topic}.retry.${ms}`, copy),
      copyToDlq: (copy) => copyTo(`${topic}.dlq`, copy),
    }, { topic, parse, handler, delays, log });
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
