// SPDX-License-Identifier: MIT

// Fills a queue quickly, with the bare clients.

import { Buffer } from "node:buffer";
import amqplib from "amqplib";
import kafkajs from "kafkajs";
import "../../../lib/kafka.ts";
import { sleep } from "../../../lib/service/transport/session.ts";
import {
  deadLetterQueue,
  provision,
  sourceQueue,
} from "../../../lib/service/rabbitmq/client/queues.ts";
import {
  kafkaAddress,
  rabbitmqAddress,
} from "../../../lib/service/command/address.ts";
import type { Broker } from "../../brokers/kinds.ts";

const BATCH = 1000;

/** As long as a UUID. */
export const idOf = (number: number): string => `${number}`.padStart(36, "0");

function* batches(count: number): Generator<{ id: string; body: Buffer }[]> {
  for (let first = 1; first <= count; first += BATCH) {
    yield Array.from({ length: BATCH }, (_, i) => {
      const greeting = { number: first + i, greeting: `Hello #${first + i}` };
      return {
        id: idOf(first + i),
        body: Buffer.from(JSON.stringify(greeting)),
      };
    });
  }
}

/** Each letter's error names its own order, as a real one often does. */
export function fillDlq(
  broker: Broker,
  topic: string,
  count: number,
): Promise<void> {
  return fill(broker, topic, count, (id) => ({
    OriginalTopic: topic,
    RejectionReason: "DeliveryError",
    RejectionMessage: `there is no order ${id}`,
    RejectionTimestamp: new Date().toISOString(),
  }));
}

/** `count` is a multiple of 1,000. With `letterHeaders`, it fills the DLQ. */
export async function fill(
  broker: Broker,
  topic: string,
  count: number,
  letterHeaders?: (id: string) => Record<string, string>,
): Promise<void> {
  const target = letterHeaders ? `${topic}.dlq` : topic;
  if (broker === "rabbitmq") {
    const connection = await amqplib.connect(rabbitmqAddress().url);
    const channel = await connection.createConfirmChannel();
    await provision(connection, [sourceQueue(topic), deadLetterQueue(topic)]);
    await channel.purgeQueue(topic); // What the last round didn't ack.
    for (const batch of batches(count)) {
      for (const { id, body } of batch) {
        const headers = letterHeaders?.(id);
        channel.sendToQueue(target, body, {
          messageId: id,
          persistent: true,
          headers,
        });
      }
      await channel.waitForConfirms();
    }
    return await connection.close();
  }

  const kafka = new kafkajs.Kafka({ ...kafkaAddress(), logLevel: 0 });
  const admin = kafka.admin();
  const topics = [{ topic: target, numPartitions: 12 }];
  await admin.createTopics({ topics, waitForLeaders: false });
  await admin.disconnect();
  await sleep(500); // For its leaders to be ready.
  const producer = kafka.producer();
  await producer.connect();
  for (const batch of batches(count)) {
    const messages = batch.map(({ id, body }) => (
      {
        key: id,
        value: body,
        headers: { MessageId: id, ...letterHeaders?.(id) },
      }
    ));
    await producer.send({ topic: target, messages });
  }
  await producer.disconnect();
}
