// SPDX-License-Identifier: MIT

// Queues that never drop a message.

import type { Channel, Replies } from "amqplib";
import { checkTopic, dlqOf, MAX_DELAY, waitQueueOf } from "../lib/transport.ts";

export interface Queue {
  name: string;
  arguments: Record<string, string | number>;
}

export function queue(name: string, more: Queue["arguments"] = {}): Queue {
  checkTopic(name);
  return {
    name,
    arguments: {
      "x-queue-type": "quorum",
      // By default a message is dropped after 21 deliveries. A limit of -1
      // would keep it, but send it to the back each time.
      "x-delivery-limit": 2 ** 31 - 1,
      ...more,
    },
  };
}

/**
 * Its viewer acks nothing, for which RabbitMQ would cut it off in 30 minutes.
 */
export function deadLetterQueue(source: string): Queue {
  return queue(dlqOf(source), { "x-consumer-timeout": MAX_DELAY });
}

/** One for each delay, because messages expire only at the head of a queue. */
export function waitQueue(source: string, delay: number): Queue {
  return queue(waitQueueOf(source, delay), {
    "x-message-ttl": delay,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": source,
    // Only with both of these is it kept until the source has confirmed it.
    "x-dead-letter-strategy": "at-least-once",
    "x-overflow": "reject-publish",
  });
}

export function declare(
  channel: Channel,
  { name, arguments: args }: Queue,
): Promise<Replies.AssertQueue> {
  return channel.assertQueue(name, { durable: true, arguments: args });
}
