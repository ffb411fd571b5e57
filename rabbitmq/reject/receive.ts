// SPDX-License-Identifier: MIT

// RabbitMQ keeps a message in its queue until we ack (acknowledge) it as done.
// We talk to it on a channel. If that closes first, the message comes again.

import { setTimeout as sleep } from "node:timers/promises";
import amqplib from "amqplib";
import type { ChannelModel, ConfirmChannel, ConsumeMessage } from "amqplib";
import * as helper from "../../lib/rabbitmq.ts";
import { type Headers, pump, rejectMessageOnError } from "../../lib/pump.ts";
import * as script from "../../lib/script.ts";

const { fail, log, parse } = script; // `fail` prints an error, and exits.
const { topic, fixed } = script.readFlags({
  topic: "greeting.reject", // The name of our queue.
  fixed: false,
});

// 1. The handler. A retry would fail too, so any error rejects the message:
// it goes to a dead-letter queue (DLQ), and the next one is handled.
const handler = rejectMessageOnError<script.Greeting>(({ body, attempt }) => {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 5 === 0 && !fixed) {
    throw new Error("multiples of 5 hit a bug");
  }
  log.info(`handled ${body.greeting}`);
});

// 2. The queues. `assertQueue` creates one, unless it exists.
const dlq = `${topic}.dlq`;
async function createQueues(channel: ConfirmChannel): Promise<void> {
  // A quorum queue is replicated. By default, it drops a message that it has
  // delivered 21 times, so we raise that limit as far as it goes.
  const quorum = { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 };
  await channel.assertQueue(topic, { arguments: quorum });
  await channel.assertQueue(dlq, { arguments: helper.DLQ_ARGUMENTS });
}

// 3. Each message.
async function onMessage(
  channel: ConfirmChannel,
  message: ConsumeMessage,
): Promise<void> {
  async function copy(queue: string, headers: Headers): Promise<void> {
    channel.sendToQueue(queue, message.content, {
      ...helper.propertiesOfCopy(message, headers),
      persistent: true, // Write it to disk.
      mandatory: true, // If that queue is missing, we get "return": see step 4.
    });
    await channel.waitForConfirms(); // Only now is the copy safe.
  }
  // `pump` runs the handler, then acks, copies and acks, or doesn't ack.
  await pump({
    ...helper.fromMessage(topic, message), // Its id, body and headers.
    ack: () => channel.ack(message),
    async dontAck() { // Used if RabbitMQ refuses a copy.
      await sleep(1000); // Or it would come straight back.
      channel.nack(message); // Put it back at the front of the queue.
    },
    copyToDlq: (headers) => copy(dlq, headers),
  }, { topic, parse, handler, log });
}

// 4. Receiving. On Ctrl-C, finish the current message.
async function receive(connection: ChannelModel): Promise<void> {
  // On this kind of channel, RabbitMQ confirms each message that we send.
  const channel = await connection.createConfirmChannel();
  let closed = false;
  channel.on("close", () => closed = true);
  channel.on("error", fail);
  // A trap: RabbitMQ confirms even a copy that no queue took. It says "return"
  // first, so we close, and can't ack. Reconnecting creates the queue again.
  channel.on("return", ({ fields }) => {
    log.warn(`${fields.routingKey} is gone`);
    connection.close();
  });
  await createQueues(channel);
  await channel.prefetch(1); // Give us one message at a time.

  log.info(`waiting for messages on ${topic}`);
  let current = Promise.resolve();
  const { consumerTag } = await channel.consume(topic, (message) => {
    // amqplib passes null if, say, the queue has been deleted.
    if (!message) return fail(`RabbitMQ has stopped delivering from ${topic}`);
    current = onMessage(channel, message).catch((error) => {
      if (!closed) fail(error); // If it has closed, the message comes again.
    });
  });
  script.onCtrlC(async () => {
    await channel.cancel(consumerTag); // No more messages.
    await current;
    closed = true; // With a larger prefetch, others may still be running.
    await channel.close(); // This sends our last ack first.
  });
}

// 5. Start. amqplib calls `receive` now, and again whenever it has reconnected.
const url = await script.rabbitmqUrl();
const rabbit = await amqplib.connect(url, helper.withRecovery(receive));
helper.logOutages(rabbit, log);
