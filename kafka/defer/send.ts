// SPDX-License-Identifier: MIT
import { Kafka } from "kafkajs";
import { PRODUCER } from "../../lib/service/kafka/client.ts";
import { createTopics, findKafka } from "../../lib/sample/kafka.ts";
import { log, run } from "../../lib/sample/script.ts";
import { greetings, sendFlags } from "../../lib/sample/send.ts";

const { topic, ...flags } = sendFlags("greeting.defer");

await run(async (signal) => {
  const { config } = await findKafka();
  await createTopics(topic);
  const producer = new Kafka(config).producer(PRODUCER);
  await producer.connect();

  for await (const { text, body } of greetings(flags, signal)) {
    const MessageId = crypto.randomUUID();
    // One key means one partition, so the greetings stay in order.
    const message = { key: "greetings", value: body, headers: { MessageId } };
    // With acks -1, this resolves once every in-sync replica has the record.
    await producer.send({ topic, messages: [message], acks: -1 });
    log.info(`sent ${text} as ${MessageId}`);
  }
  await producer.disconnect();
});
