// SPDX-License-Identifier: MIT
import { Buffer } from "node:buffer";
import amqplib from "amqplib";
import * as helper from "../../lib/rabbitmq.ts";
import * as script from "../../lib/script.ts";

const { fail, log } = script; // `fail` prints an error, and exits.
const flags = script.readFlags({
  topic: "greeting.dont-ack", // The name of the queue.
  count: Infinity,
  interval: 500,
  body: undefined, // Any text, to send in place of the greetings.
});
const { topic } = flags;

const url = await script.rabbitmqUrl();
const connection = await amqplib.connect(url, helper.SOCKET_OPTIONS);
connection.on("error", fail);
helper.logAlarms(connection, log);
const channel = await connection.createConfirmChannel();
channel.on("error", fail);

// Create the queue, unless it exists. receive.ts explains these arguments.
await channel.assertQueue(topic, {
  arguments: { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 },
});

// RabbitMQ confirms even a message whose queue is missing, but returns it first.
let returned = false;
channel.on("return", () => returned = true);

for await (const { id, text, body } of script.greetings(flags)) {
  channel.sendToQueue(topic, Buffer.from(body), {
    messageId: id,
    persistent: true, // Write it to disk.
    mandatory: true, // If the queue is missing, return it to us.
  });
  await channel.waitForConfirms(); // Only now is it safe.
  if (returned) throw new Error(`${topic} is gone`);
  log.info(`sent ${text} as ${id}`);
}
await connection.close();
