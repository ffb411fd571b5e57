// SPDX-License-Identifier: MIT
import { type EachBatchPayload, Kafka } from "kafkajs";
import { CONSUMER, PRODUCER } from "../../lib/service/kafka/client.ts";
import { store } from "../../lib/service/kafka/record.ts";
import { delayOf } from "../../lib/service/kafka/topics.ts";
import {
  deferMessageOnError,
  type Message,
  pump,
} from "../../lib/service/pump.ts";
import { type Greeting, parse } from "../../lib/sample/greeting.ts";
import { connect, createTopics, listen } from "../../lib/sample/kafka.ts";
import { guard, read } from "../../lib/sample/kafka.ts";
import { log, readFlags } from "../../lib/sample/script.ts";

const { topic, failures, delays } = readFlags({
  topic: "greeting.defer",
  failures: 2,
  delays: [1000, 2000, 4000],
});

function greet({ body, attempt }: Message<Greeting>): void {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 3 === 0 && attempt <= failures) {
    throw new Error("the service is busy");
  }
  log.info(`handled ${body.greeting}`);
}

// It may work later, so any error sets the message aside for the next delay.
const handler = deferMessageOnError(greet);

// If the connection breaks, this runs again from the top.
await listen(topic, async (config, session) => {
  // Kafka can't delay a record, so each delay is a topic that we read late.
  const waitTopic = (ms: number): string => `${topic}.retry.${ms}`;
  const dlq = `${topic}.dlq`;
  const ours = [0, ...delays].map(waitTopic); // Replays return through 0.
  const waits = await createTopics(topic, dlq, ...ours);

  const kafka = new Kafka(config);
  const producer = kafka.producer(PRODUCER);
  const consumer = kafka.consumer({ ...CONSUMER, groupId: topic });
  await connect(session, topic, producer, consumer);
  await consumer.subscribe({ topics: [topic, ...waits], fromBeginning: true });

  async function eachBatch(payload: EachBatchPayload): Promise<void> {
    const { batch, resolveOffset, pause, isRunning } = payload;
    for (const record of batch.messages) {
      if (!isRunning()) return;

      // Not due yet? Leave the batch, and fetch from here when it is.
      const due = +record.timestamp + delayOf(topic, batch.topic);
      if (batch.topic !== topic && Date.now() <= due) {
        return void setTimeout(pause(), due - Date.now());
      }

      const { outcome } = await pump({
        ...read(topic, batch, record),
        // An ack moves the offset on. kafkajs commits it after the batch.
        ack: () => resolveOffset(record.offset),
        // If Kafka refuses the copy, pause this partition for a second.
        dontAck: () => setTimeout(pause(), 1000),
        // Each resolves once Kafka has confirmed the copy. Then the pump acks.
        copyToWaitQueue: (copy, ms) => store(producer, waitTopic(ms), copy),
        copyToDlq: (copy) => store(producer, dlq, copy),
      }, { topic, parse, handler, delays, log });
      // A later ack would pass this record. Leave, and it is fetched again.
      if (outcome === "not acked") return;
    }
  }

  await consumer.run({
    eachBatch: guard(session, eachBatch), // It heartbeats for a slow handler.
    eachBatchAutoResolve: false, // Only an ack moves the offset on.
  });
});
