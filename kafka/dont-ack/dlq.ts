// SPDX-License-Identifier: MIT

// Shows the dead-letter queue (DLQ), and removes nothing. Flags like --replay
// never get here: `deno task` hands those to `pump-dlq`, a separate command.

import { Kafka } from "kafkajs";
import * as helper from "../../lib/kafka.ts";
import * as script from "../../lib/script.ts";

const { fail, log } = script; // `fail` prints an error, and exits.
const { topic } = script.readFlags({ topic: "greeting.dont-ack" });
const groupId = topic; // The same as in receive.ts.
const dlq = `${groupId}.dlq`;
log.info("don't-ack never gives up, so only unreadable messages come here");

const brokers = await script.kafkaBrokers();
const kafka = new Kafka({ brokers, logLevel: 0 }); // 0 turns its own log off.
await helper.waitForTopic(kafka, dlq, log); // The receiver creates it.

// Reading a topic removes nothing, and a new group reads it from the start.
const newGroup = `${dlq}.${crypto.randomUUID()}`;
const consumer = kafka.consumer({
  ...helper.CONSUMER_OPTIONS,
  groupId: newGroup,
});
consumer.on(consumer.events.CRASH, ({ payload }) => fail(payload.error));
await consumer.connect();
await consumer.subscribe({ topic: dlq, fromBeginning: true });
await consumer.run({
  autoCommit: false, // Don't save how far we have read.
  // deno-lint-ignore require-await -- kafkajs wants a promise.
  async eachMessage({ message: { value, headers = {} } }) {
    const { MessageId = "(no id)", OriginalTopic = "elsewhere" } = headers;
    const { RejectionReason, RejectionMessage = "" } = headers;
    log.warn(`dead letter ${MessageId} ${value} from ${OriginalTopic}`);
    if (RejectionReason) {
      log.warn(`  ${RejectionReason}: ${RejectionMessage}`);
    } else { // Another tool put it here, and has headers of its own.
      for (const name in headers) log.warn(`  ${name}: ${headers[name]}`);
    }
  },
});
log.info(`waiting for messages on ${dlq}`);
script.onCtrlC(() => consumer.disconnect());
