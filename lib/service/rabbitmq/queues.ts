// SPDX-License-Identifier: MIT

// Queues that never drop a message, and what to do about one that exists.

import type { Channel, ChannelModel, Replies } from "amqplib";
import { dlqOf, MAX_DELAY, waitQueueOf } from "../transport/contract.ts";
import { noop } from "../transport/session.ts";
import { errorText } from "../report.ts";

export interface Queue {
  name: string;
  arguments: Record<string, string | number>;
  /** Which queue of this name will do, if one exists with other settings. */
  accepts: "any" | "durable" | "none";
}

const NEVER_DROP = {
  "x-queue-type": "quorum",
  // By default a message is dropped after 21 deliveries. A limit of -1 would
  // keep it, but send it to the back each time.
  "x-delivery-limit": 2 ** 31 - 1,
};

export function sourceQueue(name: string): Queue {
  return { name, arguments: NEVER_DROP, accepts: "any" };
}

export function deadLetterQueue(source: string): Queue {
  // Its viewer acks nothing, for which RabbitMQ would cut it off in 30 minutes.
  const args = { ...NEVER_DROP, "x-consumer-timeout": MAX_DELAY };
  return { name: dlqOf(source), arguments: args, accepts: "durable" };
}

/** One for each delay, because messages expire only at the head of a queue. */
export function waitQueue(source: string, delay: number): Queue {
  const args = {
    ...NEVER_DROP,
    "x-message-ttl": delay,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": source,
    // Only with both of these is it kept until the source has confirmed it.
    "x-dead-letter-strategy": "at-least-once",
    "x-overflow": "reject-publish",
  };
  return { name: waitQueueOf(source, delay), arguments: args, accepts: "none" };
}

/** Creates what is missing, or says exactly what to have created. */
export async function provision(
  connection: ChannelModel,
  queues: Queue[],
): Promise<void> {
  const lacking: string[] = [];
  for (const { name, arguments: args, accepts } of queues) {
    if (accepts === "any" && await find(connection, name)) continue;
    try {
      await aside(connection, (c) => c.assertQueue(name, { arguments: args }));
    } catch (error) {
      const text = errorText(error);
      const differs = text.match(/inequivalent arg '([\w-]+)'/)?.[1];
      const lasts = differs !== "durable" && differs !== "auto_delete";
      if (differs && (accepts === "any" || accepts === "durable" && lasts)) {
        continue;
      }
      if (!/ACCESS.REFUSED/.test(text)) throw error;
      if (await find(connection, name)) continue;
      lacking.push(`${name} ${JSON.stringify(args)}`);
    }
  }
  if (lacking.length === 0) return;
  throw new LackingQueuesError(
    "this user may not declare queues. Have these created, durable and with " +
      `these arguments: ${lacking.join("; ")}`,
  );
}

export class LackingQueuesError extends Error {}

/** Resolves with undefined if there is no such queue. It creates nothing. */
export function find(
  connection: ChannelModel,
  name: string,
): Promise<Replies.AssertQueue | undefined> {
  return aside(connection, (channel) => channel.checkQueue(name))
    .catch((error) => error.code === 404 ? undefined : Promise.reject(error));
}

/** On a channel of its own, because a refusal closes the channel. */
async function aside<T>(
  connection: ChannelModel,
  ask: (channel: Channel) => Promise<T>,
): Promise<T> {
  const channel = await connection.createChannel();
  const answer = await ask(channel.on("error", noop));
  await channel.close();
  return answer;
}
