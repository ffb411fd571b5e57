// SPDX-License-Identifier: MIT

// The RabbitMQ samples' chores: a connection's settings, and a message's
// properties and headers. The confirm and the ack are in each receive.ts.

import type { EventEmitter } from "node:events";
import type {
  ChannelModel,
  ConsumeMessage,
  Options,
  RecoveryOptions,
  SocketOptions,
} from "amqplib";
import { type Delivery, type Headers, type Log, textOf } from "./pump.ts";

/** A DLQ never drops a letter for having been looked at too often or too long. */
export const DLQ_ARGUMENTS = {
  "x-queue-type": "quorum",
  "x-delivery-limit": 2 ** 31 - 1,
  "x-consumer-timeout": 2 ** 31 - 1,
};

export const SOCKET_OPTIONS: SocketOptions = {
  noDelay: true, // Without it, a confirm can take 40 ms instead of 2.
  timeout: 7000, // How long to wait for the broker's first answer.
};

/** Options for `connect`, which then reconnects, and calls `setup` each time. */
export function withRecovery(
  setup: (connection: ChannelModel) => Promise<void>,
): SocketOptions & { recovery: RecoveryOptions } {
  const recovery = {
    setup,
    initialMaxRetries: 0, // A failure at the start is likely a wrong address.
    maxDelay: 5000,
  };
  return { ...SOCKET_OPTIONS, recovery };
}

/** For a connection that was made `withRecovery`. */
export function logOutages(connection: EventEmitter, log: Log): void {
  connection.on("error", () => {}); // The next event repeats the error.
  connection.on("reconnect-scheduled", ({ error }) => {
    log.warn(`reconnecting: ${textOf(error)}`);
  });
  logAlarms(connection, log);
}

/** When RabbitMQ is short of memory or disk, whoever publishes has to wait. */
export function logAlarms(connection: EventEmitter, log: Log): void {
  connection.on("blocked", (reason) => {
    log.warn(`blocked until RabbitMQ's alarm clears: it is ${reason}`);
  });
  connection.on("unblocked", () => log.warn("RabbitMQ's alarm has cleared"));
}

/** What the pump needs to know of a message. */
export function fromMessage(
  queue: string,
  message: ConsumeMessage,
): Pick<Delivery, "id" | "body" | "headers" | "redeliveries"> {
  const { content, fields, properties } = message;
  // If the sender gave it no id, we make one up, and a copy keeps that.
  if (!properties.messageId) properties.messageId = crypto.randomUUID();

  const headers: Headers = { ...properties.headers };
  // Our retries and replays come straight to the queue, and name it. Any other
  // message is new here, even if its sender has forwarded headers like ours.
  const isOurs = fields.exchange === "" && headers.OriginalTopic === queue;
  if (!isOurs) {
    headers.OriginalExchange = fields.exchange;
    headers.OriginalRoutingKey = fields.routingKey;
    delete headers.HandledCount;
    delete headers.ReplayCount;
  }
  delete headers.CC; // With CC or BCC, a copy would reach other queues too.
  delete headers.BCC;
  delete headers["x-death"]; // RabbitMQ could take a retry for a loop.
  const redeliveries = redeliveriesOf(message);
  return { id: properties.messageId, body: content, headers, redeliveries };
}

/** How often a quorum queue has delivered this message before. */
function redeliveriesOf({ fields, properties }: ConsumeMessage): number {
  if (!fields.redelivered) return 0;
  const { headers = {} } = properties;
  // The first of these is new in RabbitMQ 4.3.
  return headers["x-acquired-count"] ?? headers["x-delivery-count"] ?? 1;
}

/** The original's properties, with new headers. */
export function propertiesOfCopy(
  { properties }: ConsumeMessage,
  headers: Headers,
): Options.Publish {
  const copy = { ...properties, headers };
  delete copy.expiration; // A copy must not expire.
  delete copy.userId; // RabbitMQ refuses any user's name but our own.
  return copy;
}
