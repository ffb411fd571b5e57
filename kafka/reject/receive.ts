// SPDX-License-Identifier: MIT
import { type EachBatchPayload, Kafka } from "kafkajs";
import { CONSUMER, PRODUCER } from "../../lib/service/kafka/client.ts";
import { store } from "../../lib/service/kafka/record.ts";
import {
  type Message,
  pump,
  rejectMessageOnError,
} from "../../lib/service/pump.ts";
import { type Greeting, parse } from "../../lib/sample/greeting.ts";
import { connect, createTopics, listen } from "../../lib/sample/kafka.ts";
import { guard, read } from "../../lib/sample/kafka.ts";
import { log, readFlags } from "../../lib/sample/script.ts";

const { topic, fixed } = readFlags({ topic: "greeting.reject", fixed: false });

function greet({ body, attempt }: Message<Greeting>): void {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 5 === 0 && !fixed) {
    throw new Error("multiples of 5 hit a bug");
  }
  log.info(`handled ${body.greeting}`);
}

// Trying again won't help, so any error sends the message to the DLQ.
const handler = rejectMessageOnError(greet);

// If the connection breaks, this runs again from the top.
await listen(topic, async (config, session) => {
  // Kafka has no DLQ, so we make one. Replays return through a topic of ours.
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
        // If Kafka refuses the copy, pause this partition for a second.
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
