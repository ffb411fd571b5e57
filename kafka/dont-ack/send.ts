// SPDX-License-Identifier: MIT
import { Kafka } from "kafkajs";
import * as helper from "../../lib/kafka.ts";
import * as script from "../../lib/script.ts";

const flags = script.readFlags({
  topic: "greeting.dont-ack",
  count: Infinity,
  interval: 500,
  body: undefined, // Any text, to send in place of the greetings.
});
const { topic } = flags;

const brokers = await script.kafkaBrokers();
const kafka = new Kafka({ brokers, logLevel: 0 }); // 0 turns its own log off.
await helper.createTopics(kafka, topic);
const producer = kafka.producer({ allowAutoTopicCreation: false });
await producer.connect();

for await (const { id, text, body } of script.greetings(flags)) {
  // Kafka keeps messages in order only if they have the same key.
  const message = { key: "greetings", value: body, headers: { MessageId: id } };
  // `acks: -1` has Kafka confirm it only once it is replicated.
  await producer.send({ topic, messages: [message], acks: -1 });
  script.log.info(`sent ${text} as ${id}`);
}
await producer.disconnect();
