// SPDX-License-Identifier: MIT
import { Kafka } from "kafkajs";
import { createTopics } from "../../lib/kafka.ts";
import * as script from "../../lib/script.ts";

const { topic, ...flags } = script.readFlags({
  topic: "greeting.defer",
  count: Infinity,
  interval: 500,
  body: undefined,
});

const brokers = await script.kafkaBrokers();
const kafka = new Kafka({ brokers, logLevel: 0 }); // Add ssl and sasl here.
const producer = kafka.producer({ allowAutoTopicCreation: false });
await createTopics(kafka, topic);
await producer.connect();

for await (const { text, body } of script.greetings(flags)) {
  const MessageId = crypto.randomUUID();
  // One key means one partition, so the greetings stay in order.
  const message = { key: "greetings", value: body, headers: { MessageId } };
  // With acks -1, this resolves once every in-sync replica has the record.
  await producer.send({ topic, messages: [message], acks: -1 });
  script.log.info(`sent ${text} as ${MessageId}`);
}
await producer.disconnect();
