// SPDX-License-Identifier: MIT
import { Buffer } from "node:buffer";
import amqplib from "amqplib";
import { findRabbitMq } from "../../lib/sample/rabbitmq.ts";
import { fail, log, run } from "../../lib/sample/script.ts";
import { greetings, sendFlags } from "../../lib/sample/send.ts";

const { topic, ...flags } = sendFlags("greeting.defer");

await run(async (signal) => {
  const { url } = await findRabbitMq();
  const connection = await amqplib.connect(url, { noDelay: true });
  const channel = await connection.on("error", fail).createConfirmChannel();
  // Even a missing queue confirms. `mandatory` returns the message first.
  channel.on("error", fail).on("return", () => fail(`${topic} was deleted`));
  await channel.assertQueue(topic, {
    arguments: { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 },
  });

  for await (const { text, body } of greetings(flags, signal)) {
    const messageId = crypto.randomUUID();
    const options = { messageId, persistent: true, mandatory: true };
    channel.sendToQueue(topic, Buffer.from(body), options);
    await channel.waitForConfirms(); // Only now is it on disk.
    log.info(`sent ${text} as ${messageId}`);
  }
  await connection.close();
});
