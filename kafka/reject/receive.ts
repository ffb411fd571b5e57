// SPDX-License-Identifier: MIT
import { type EachBatchPayload, Kafka } from "kafkajs";
import { createTopics, fromRecord, toHeaders } from "../../lib/kafka.ts";
import { type Headers, pump, rejectMessageOnError } from "../../lib/pump.ts";
import * as script from "../../lib/script.ts";

const { fail, log, parse } = script;
const { topic, fixed } = script.readFlags({
  topic: "greeting.reject",
  fixed: false,
});

// It will never work, so any error moves the message to the DLQ.
const handler = rejectMessageOnError<script.Greeting>(({ body, attempt }) => {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 5 === 0 && !fixed) {
    throw new Error("multiples of 5 hit a bug");
  }
  log.info(`handled ${body.greeting}`);
});

const brokers = await script.kafkaBrokers();
const kafka = new Kafka({ brokers, logLevel: 0 }); // Add ssl and sasl here.
const producer = kafka.producer({ allowAutoTopicCreation: false });
const consumer = kafka.consumer({
  groupId: topic,
  allowAutoTopicCreation: false,
  sessionTimeout: 10_000, // How long a killed receiver keeps its partitions.
  maxWaitTimeInMs: 100, // A paused partition resumes with the next fetch.
});

// A consumer group has no DLQ, so we make a topic for one.
const dlq = `${topic}.dlq`;
const replays = `${topic}.retry.0`; // Only this group reads it.
const topics = [topic, replays];
await createTopics(kafka, topic, dlq, replays);

async function eachBatch(payload: EachBatchPayload): Promise<void> {
  const { batch, resolveOffset, pause, heartbeat, isRunning } = payload;
  for (const record of batch.messages) {
    if (!isRunning()) return;

    // With acks -1, `send` resolves once every in-sync replica has the copy.
    const copyTo = async (to: string, headers: Headers): Promise<void> => {
      const { key, value } = record;
      const messages = [{ key, value, headers: toHeaders(headers) }];
      const [stored] = await producer.send({ topic: to, messages, acks: -1 });
      if (!stored) throw new Error(`${to} lacks that partition`);
    };
    // Without heartbeats, a slow handler would get us evicted from the group.
    const beating = setInterval(() => heartbeat().catch(() => {}), 1000);
    const acked = await pump({
      ...fromRecord(topic, batch, record),
      ack: () => resolveOffset(record.offset), // Committed after the batch.
      dontAck: () => setTimeout(pause(), 1000), // If Kafka refuses the copy.
      copyToDlq: (headers) => copyTo(dlq, headers),
    }, { topic, parse, handler, log }).catch(fail);
    clearInterval(beating);
    // A later ack would pass this record. Leave, and it is fetched again.
    if (!acked) return;
    await heartbeat();
  }
}

// kafkajs restarts after a broken connection. That won't bring back a topic.
const { CRASH, GROUP_JOIN } = consumer.events;
consumer.on(CRASH, ({ payload: { restart, error } }) => {
  if (!restart || /does not host/.test(error.message)) fail(error);
  log.warn(`reconnecting: ${error.message}`);
});
consumer.on(GROUP_JOIN, () => log.info(`waiting for messages on ${topic}`));
await Promise.all([producer.connect(), consumer.connect()]);
await consumer.subscribe({ topics, fromBeginning: true });
await consumer.run({ eachBatch, eachBatchAutoResolve: false });
script.onCtrlC(() => consumer.disconnect());
