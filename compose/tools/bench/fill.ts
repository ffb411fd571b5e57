// SPDX-License-Identifier: MIT

// Fills a queue quickly, with the bare clients.

import { Buffer } from "node:buffer";
import amqplib from "amqplib";
import kafkajs from "kafkajs";
import { Connection } from "../../../lib/kafka/connection.ts";
import { kafkaAddress, rabbitmqAddress } from "../../../lib/address.ts";
import { dlqOf } from "../../../lib/transport/contract.ts";
import {
  deadLetterQueue,
  declare,
  queue,
} from "../../../lib/rabbitmq/queues.ts";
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
    await declare(channel, queue(topic));
    await declare(channel, deadLetterQueue(topic));
    for (const batch of batches(count)) {
      for (const { id, body } of batch) {
        channel.sendToQueue(topic, body, { messageId: id, persistent: true });
      }
      await channel.waitForConfirms();
    }
    return await connection.close();
  }

  const kafka = await Connection.open(kafkaAddress());
  await kafka.declare(topic, [dlqOf(topic)]).finally(() => kafka.close());
  const producer = new kafkajs.Kafka({ ...kafkaAddress(), logLevel: 0 })
    .producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
  await producer.connect();
  for (const batch of batches(count)) {
    const messages = batch.map(({ id, body }) => (
      { key: id, value: body, headers: { MessageId: id } }
    ));
    await producer.send({ topic, messages });
  }
  await producer.disconnect();
}
