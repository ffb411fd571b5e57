// SPDX-License-Identifier: MIT
import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";
import amqplib from "amqplib";
import * as script from "../../lib/script.ts";

const { fail, log } = script;
await script.operate("rabbitmq", "greeting.defer"); // For --replay and such.
const { topic } = script.readFlags({ topic: "greeting.defer" });
const dlq = `${topic}.dlq`;

const options = { noDelay: true, timeout: 7000 };
const connection = await amqplib.connect(await script.rabbitmqUrl(), options);
connection.on("error", fail).on("close", fail);

// Asking for a missing queue closes the channel, so each try takes a new one.
async function exists(): Promise<boolean> {
  const aside = (await connection.createChannel()).on("error", () => {});
  return aside.checkQueue(dlq).then(() => true, (e) => e.code !== 404);
}
for (let waited = 0; !await exists(); waited++) {
  if (waited === 20) log.warn(`${dlq} doesn't exist yet: check the name`);
  await sleep(250);
}

const channel = (await connection.createConfirmChannel()).on("error", fail);
const { messageCount, consumerCount } = await channel.checkQueue(dlq);
if (consumerCount > 0) fail(`another reader holds the letters in ${dlq}`);

// Each look counts as a delivery, and a policy may limit those. So the letters
// that are here already start afresh, one at a time: copy first, ack second.
channel.sendToQueue("", Buffer.from("?")); // Take none until we may publish.
await channel.waitForConfirms();
for (let left = messageCount; left > 0; left--) {
  const letter = await channel.get(dlq);
  if (!letter) break;
  delete letter.properties.headers?.CC; // It would reach other queues too.
  const same = { ...letter.properties, userId: undefined };
  channel.sendToQueue(dlq, letter.content, same);
  await channel.waitForConfirms();
  channel.ack(letter);
}

// RabbitMQ can't browse. We never ack, so the letters go back when we leave.
let room = 65_535; // The most that a consumer may hold.
await channel.prefetch(room);
log.info(`waiting for messages on ${dlq}`);
const { consumerTag } = await channel.consume(dlq, (letter) => {
  if (!letter) return fail(`RabbitMQ stopped our consumer on ${dlq}`);
  const { messageId, headers = {} } = letter.properties;
  const { OriginalTopic, RejectionReason, RejectionMessage } = headers;
  log.warn(`dead letter ${messageId} ${letter.content} from ${OriginalTopic}`);
  log.warn(`  ${RejectionReason}: ${RejectionMessage}`);
  if (--room === 0) log.warn("no more can be shown: try --json");
});
script.onCtrlC(() => channel.cancel(consumerTag)); // It passes on our last ack.
