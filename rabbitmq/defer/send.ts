// SPDX-License-Identifier: MIT
import { Buffer } from "node:buffer";
import amqplib from "amqplib";
import * as script from "../../lib/script.ts";

const { fail, log } = script;
const { topic, ...flags } = script.readFlags({
  topic: "greeting.defer",
  count: Infinity,
  interval: 500,
  body: undefined,
});

const options = { noDelay: true, timeout: 7000 };
const connection = await amqplib.connect(await script.rabbitmqUrl(), options);
const channel = await connection.on("error", fail).createConfirmChannel();
// Even a missing queue confirms. `mandatory` returns the message first.
channel.on("error", fail).on("return", () => fail(`${topic} is gone`));
await channel.assertQueue(topic, {
  arguments: { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 },
});

for await (const { text, body } of script.greetings(flags)) {
  const messageId = crypto.randomUUID();
  const safe = { messageId, persistent: true, mandatory: true };
  channel.sendToQueue(topic, Buffer.from(body), safe);
  await channel.waitForConfirms(); // Only now is it on disk.
  log.info(`sent ${text} as ${messageId}`);
}
await connection.close();
