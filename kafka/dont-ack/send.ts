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
const producer = kafka.producer(helper.PRODUCER_OPTIONS);
await producer.connect();

for await (const { id, text, body } of script.greetings(flags)) {
  // Messages with the same key go to one partition, which keeps their order.
  const message = { key: "greetings", value: body, headers: { MessageId: id } };
  // With `acks: -1`, Kafka confirms it only once it is replicated.
  await producer.send({ topic, messages: [message], acks: -1 });
  script.log.info(`sent ${text} as ${id}`);
}
await producer.disconnect();
