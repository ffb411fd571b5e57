// SPDX-License-Identifier: MIT

// Shows the dead-letter queue (DLQ). Flags like --replay and --json never get
// here: `deno task` hands those to `pump-dlq`, a separate command.
//
// RabbitMQ counts each look as a delivery. If your broker's admin has set a
// policy that limits deliveries, looking can drop a letter. Use `pump-dlq`
// there: `deno task dlq` runs it.

import amqplib from "amqplib";
import * as helper from "../../lib/rabbitmq.ts";
import * as script from "../../lib/script.ts";

const { fail, log } = script; // `fail` prints an error, and exits.
const { topic } = script.readFlags({ topic: "greeting.defer" });
const dlq = `${topic}.dlq`;

const url = await script.rabbitmqUrl();
const connection = await amqplib.connect(url, helper.SOCKET_OPTIONS);
connection.on("error", fail);
connection.on("close", fail);
const channel = await connection.createChannel();
channel.on("error", fail);

// This creates the DLQ, or fails if it exists with other arguments than ours.
const { consumerCount } = await channel.assertQueue(dlq, {
  arguments: helper.DLQ_ARGUMENTS,
});
if (consumerCount > 0) fail(`another reader holds the letters in ${dlq}`);

// RabbitMQ can't browse a queue. So we take the letters and never ack
// (acknowledge) them, and they all go back when we exit.
const MOST = 65_535; // RabbitMQ lets one reader hold no more.
await channel.prefetch(MOST);
log.info(`waiting for messages on ${dlq}`);
let shown = 0;
await channel.consume(dlq, (letter) => {
  if (!letter) return fail(`RabbitMQ has stopped delivering from ${dlq}`);
  const { messageId = "(no id)", headers = {} } = letter.properties;
  const { OriginalTopic = "elsewhere" } = headers;
  const { RejectionReason, RejectionMessage = "" } = headers;
  log.warn(`dead letter ${messageId} ${letter.content} from ${OriginalTopic}`);
  if (RejectionReason) {
    log.warn(`  ${RejectionReason}: ${RejectionMessage}`);
  } else { // Another tool put it here, and has headers of its own.
    for (const [name, value] of Object.entries(headers)) {
      log.warn(`  ${name}: ${JSON.stringify(value)}`);
    }
  }
  shown++;
  if (shown === MOST) log.warn("no more can be shown: try --json");
});
