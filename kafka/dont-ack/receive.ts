// SPDX-License-Identifier: MIT

// Kafka splits a topic into partitions: lists of messages ("records"), each at
// a numbered offset. A group of receivers saves one offset for each partition.
// So to ack (acknowledge) a record as done is to ack all those before it too.

import { type EachBatchPayload, Kafka, type KafkaMessage } from "kafkajs";
import * as helper from "../../lib/kafka.ts";
import { dontAckOnError, type Headers, pump } from "../../lib/pump.ts";
import * as script from "../../lib/script.ts";

const { fail, log, parse } = script; // `fail` prints an error, and exits.
const { topic, failures } = script.readFlags({
  topic: "greeting.dont-ack",
  failures: 2,
});

// 1. The handler. The next message would fail too, so after any error we don't
// ack: the same message comes again, and the others wait.
const handler = dontAckOnError<script.Greeting>(({ body, attempt }) => {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 5 === 0 && attempt <= failures) {
    throw new Error("the database is down");
  }
  log.info(`handled ${body.greeting}`);
});

// 2. The topics. No retry can mend a message that `parse` can't read, so that
// alone goes to a dead-letter queue (DLQ), which is one more topic.
const brokers = await script.kafkaBrokers();
const kafka = new Kafka({ brokers, logLevel: 0 }); // 0 turns its own log off.
// Any name that no other handler has. A new one reads the topic from its start.
const groupId = topic;
const dlq = `${groupId}.dlq`;
const topics = await helper.createTopics(kafka, topic, { groupId, dlq });

// 3. A copy. With `acks: -1`, Kafka confirms it only once it is replicated.
const producer = kafka.producer(helper.PRODUCER_OPTIONS);
async function copy(
  { key, value }: KafkaMessage,
  to: string,
  headers: Headers,
): Promise<void> {
  const messages = [{ key, value, headers: helper.toHeaders(headers) }];
  const confirms = await producer.send({ topic: to, messages, acks: -1 });
  // If it is meant for an unknown partition, kafkajs drops it without an error.
  if (confirms.length === 0) throw new Error(`${to} did not confirm it`);
}

// 4. The loop. A batch is the next records of one partition. If we return
// early, those that we haven't acked come again.
async function eachBatch(payload: EachBatchPayload): Promise<void> {
  const { batch, resolveOffset, pause, heartbeat, isRunning } = payload;
  function pauseFor(ms: number): void {
    const resume = pause(); // Only this partition.
    setTimeout(resume, ms);
  }
  // Kafka evicts a silent receiver, so we send heartbeats while we work.
  for await (const record of helper.withHeartbeats(batch.messages, heartbeat)) {
    if (!isRunning()) return; // We are stopping.
    // `pump` runs the handler, then acks, copies and acks, or doesn't ack.
    const acked = await pump({
      ...helper.fromRecord(topic, batch, record), // Its id, body and headers.
      ack: () => resolveOffset(record.offset), // Saved when the batch ends.
      dontAck: () => pauseFor(1000), // Kafka has no "try again" call.
      copyToDlq: (headers) => copy(record, dlq, headers),
    }, { topic, parse, handler, log }).catch(fail);
    if (!acked) return; // Acking a later record would skip this one.
  }
}

// 5. Start. On Ctrl-C, finish the current record.
const consumer = kafka.consumer({ ...helper.CONSUMER_OPTIONS, groupId });
helper.logOutages(consumer, log, fail);
consumer.on(consumer.events.GROUP_JOIN, () => {
  log.info(`waiting for messages on ${topic}`);
});
await producer.connect();
await consumer.connect();
// `fromBeginning` matters only while the group has no saved offset.
await consumer.subscribe({ topics, fromBeginning: true });
// With auto-resolve, kafkajs would ack the whole batch even if we return early.
await consumer.run({ eachBatch, eachBatchAutoResolve: false });
script.onCtrlC(() => consumer.disconnect());
