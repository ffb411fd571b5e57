// SPDX-License-Identifier: MIT

// Fills a queue quickly, with the bare clients.

import { Buffer } from "node:buffer";
import amqplib from "amqplib";
import kafkajs from "kafkajs";
import { CLIENT, PRODUCER } from "../../../lib/service/kafka/client.ts";
import { useAdmin } from "../../../lib/service/kafka/topics.ts";
import { sleep } from "../../../lib/service/transport/session.ts";
import {
  deadLetterQueue,
  provision,
  sourceQueue,
} from "../../../lib/service/rabbitmq/queues.ts";
import {
  kafkaAddress,
  rabbitmqAddress,
} from "../../../lib/service/command/address.ts";
import type { Broker } from "../../brokers/kinds.ts";

const BATCH = 1000;

function* batches(count: number): Generator<{ id: string; body: Buffer }[]> {
  for (let first = 1; first <= count; first += BATCH) {
    yield Array.from({ length: BATCH }, (_, i) => {
      const greeting = { number: first + i, greeting: `Hello #${first + i}` };
      const body = Buffer.from(JSON.stringify(greeting));
      return { id: crypto.randomUUID(), body };
    });
  }
}

/** `count` is a multiple of 1,000. */
export async function fill(
  broker: Broker,
  topic: string,
  count: number,
): Promise<void> {
  if (broker === "rabbitmq") {
    const connection = await amqplib.connect(rabbitmqAddress().url);
    const channel = await connection.createConfirmChannel();
    await provision(connection, [sourceQueue(topic), deadLetterQueue(topic)]);
    await channel.purgeQueue(topic); // What the last round didn't ack.
    for (const batch of batches(count)) {
      for (const { id, body } of batch) {
        channel.sendToQueue(topic, body, { messageId: id, persistent: true });
      }
      await channel.waitForConfirms();
    }
    return await connection.close();
  }

  const kafka = new kafkajs.Kafka({ ...CLIENT, ...kafkaAddress() });
  const topics = [{ topic, numPartitions: 12 }];
  await useAdmin(kafka, async (admin) => {
    await admin.createTopics({ topics, waitForLeaders: false });
    await sleep(1000); // For its leaders to be ready.
  });
  const producer = kafka.producer(PRODUCER);
  await producer.connect();
  for (const batch of batches(count)) {
    const messages = batch.map(({ id, body }) => (
      { key: id, value: body, headers: { MessageId: id } }
    ));
    await producer.send({ topic, messages });
  }
  await producer.disconnect();
}
