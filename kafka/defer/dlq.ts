// SPDX-License-Identifier: MIT
import { setTimeout as sleep } from "node:timers/promises";
import { Kafka } from "kafkajs";
import "../../lib/kafka.ts"; // It mends two faults in kafkajs.
import * as script from "../../lib/script.ts";

const { fail, log } = script;
await script.operate("kafka", "greeting.defer"); // For --replay and such.
const { topic } = script.readFlags({ topic: "greeting.defer" });
const dlq = `${topic}.dlq`;

const brokers = await script.kafkaBrokers();
const kafka = new Kafka({ brokers, logLevel: 0 }); // Add ssl and sasl here.

const admin = kafka.admin();
for (let waited = 0; !(await admin.listTopics()).includes(dlq); waited++) {
  if (waited === 20) log.warn(`${dlq} doesn't exist yet: check the name`);
  await sleep(250);
}
await admin.disconnect();

// Reading a topic removes nothing, and a new group reads it from the start.
const groupId = `${dlq}.${crypto.randomUUID()}`;
const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 100 });
consumer.on(consumer.events.CRASH, ({ payload }) => fail(payload.error));
await consumer.subscribe({ topic: dlq, fromBeginning: true });
await consumer.run({
  autoCommit: false,
  // deno-lint-ignore require-await -- kafkajs wants a promise.
  async eachMessage({ message: { value, headers = {} } }) {
    const { MessageId, OriginalTopic, RejectionReason } = headers;
    log.warn(`dead letter ${MessageId} ${value} from ${OriginalTopic}`);
    log.warn(`  ${RejectionReason}: ${headers.RejectionMessage}`);
  },
});
log.info(`waiting for messages on ${dlq}`);
script.onCtrlC(() => consumer.disconnect());
