// SPDX-License-Identifier: MIT
import { type EachBatchPayload, Kafka } from "kafkajs";
import { CONSUMER, PRODUCER } from "../../lib/service/kafka/client.ts";
import { store } from "../../lib/service/kafka/record.ts";
import { dontAckOnError, type Message, pump } from "../../lib/service/pump.ts";
import { type Greeting, parse } from "../../lib/sample/greeting.ts";
import { connect, createTopics, listen } from "../../lib/sample/kafka.ts";
import { guard, read } from "../../lib/sample/kafka.ts";
import { log, readFlags } from "../../lib/sample/script.ts";

const { topic, failures } = readFlags({
  topic: "greeting.dont-ack",
  failures: 2,
});

function greet({ body, attempt }: Message<Greeting>): void {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 5 === 0 && attempt <= failures) {
    throw new Error("the database is down");
  }
  log.info(`handled ${body.greeting}`);
}

// Nothing may overtake it, so any error leaves the message on the broker.
const handler = dontAckOnError(greet);

// If the connection breaks, this runs again from the top.
await listen(topic, async (config, session) => {
  // Only unreadable records go to the DLQ. They return through `replays`.
  const [dlq, replays] = [`${topic}.dlq`, `${topic}.retry.0`];
  await createTopics(topic, dlq, replays);

  const kafka = new Kafka(config);
  const producer = kafka.producer(PRODUCER);
  const consumer = kafka.consumer({ ...CONSUMER, groupId: topic });
  await connect(session, topic, producer, consumer);
  await consumer.subscribe({ topics: [topic, replays], fromBeginning: true });

  async function eachBatch(payload: EachBatchPayload): Promise<void> {
    const { batch, resolveOffset, pause, isRunning } = payload;
    for (const record of batch.messages) {
      if (!isRunning()) return;
      const { outcome } = await pump({
        ...read(topic, batch, record),
        // An ack moves the offset on. kafkajs commits it after the batch.
        ack: () => resolveOffset(record.offset),
        // Kafka has no nack. We pause this partition, and resume in a second.
        dontAck: () => setTimeout(pause(), 1000),
        // This resolves once Kafka has confirmed the copy. Then the pump acks.
        copyToDlq: (copy) => store(producer, dlq, copy),
      }, { topic, parse, handler, log });
      // A later ack would pass this record. Leave, and it is fetched again.
      if (outcome === "not acked") return;
    }
  }

  await consumer.run({
    eachBatch: guard(session, eachBatch), // It heartbeats for a slow handler.
    eachBatchAutoResolve: false, // Only an ack moves the offset on.
  });
});
