// SPDX-License-Identifier: MIT

// Queues that never drop a message, and what to do about one that exists.

import type { Channel, ChannelModel, Replies } from "amqplib";
import { dlqOf, MAX_DELAY, waitQueueOf } from "../../transport/contract.ts";
import { noop, within } from "../../transport/session.ts";
import { errorText } from "../../report.ts";
import {
  ACCESS_REFUSED,
  codeOf,
  NOT_FOUND,
  SetUpError,
  UnsafeQueueError,
} from "./errors.ts";
import { PATIENCE_MS } from "./link.ts";

export interface Queue {
  name: string;
  arguments: Record<string, string | number>;
  /** Which queue of this name will do, if one exists with other settings. */
  accepts: "any" | "durable" | "none";
}

export const NEVER_DROP = {
  "x-queue-type": "quorum",
  // By default a message is dropped after 21 deliveries. A limit of -1 would
  // keep it, but send it to the back each time.
  "x-delivery-limit": 2 ** 31 - 1,
};

export function sourceQueue(name: string): Queue {
  return { name, arguments: NEVER_DROP, accepts: "any" };
}

export function deadLetterQueue(source: string): Queue {
  // A viewer acks nothing, for which RabbitMQ would cut it off in 30 minutes.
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
  for (const queue of queues) {
    const { name, arguments: args, accepts } = queue;
    if (accepts === "any" && await find(connection, name)) continue;
    try {
      await aside(connection, (c) => c.assertQueue(name, { arguments: args }));
    } catch (error) {
      const differs = differingSetting(error);
      if (differs) checkAcceptable(queue, differs, error);
      else if (codeOf(error) !== ACCESS_REFUSED) throw error;
      else if (!await find(connection, name)) {
        lacking.push(`${name} ${JSON.stringify(args)}`);
      }
    }
  }
  if (lacking.length === 0) return;
  throw new SetUpError(
    "this user may not declare queues. Have these created, durable and with " +
      `these arguments: ${lacking.join("; ")}`,
  );
}

/** The setting over which RabbitMQ refused to declare a queue that exists. */
export function differingSetting(error: unknown): string | undefined {
  return errorText(error).match(/inequivalent arg '([\w-]+)'/)?.[1];
}

function checkAcceptable(queue: Queue, differs: string, cause: unknown): void {
  const lasts = differs !== "durable" && differs !== "auto_delete";
  if (queue.accepts === "any" || (queue.accepts === "durable" && lasts)) return;
  throw new UnsafeQueueError(
    `${queue.name} exists with settings that could lose messages. Move out ` +
      "what it holds, delete it, and start again: it is then created, durable " +
      `and with ${JSON.stringify(queue.arguments)}. ${errorText(cause)}`,
    { cause },
  );
}

/** A quorum queue that takes 250 ms to count is reported as empty and unused. */
export const TRUSTED_MS = 240;
const COUNT_TRIES = 8;

/** How many messages are ready in a queue, and how many consumers it has. */
export async function count(
  channel: Channel,
  name: string,
): Promise<Replies.AssertQueue> {
  for (let tries = 0; tries < COUNT_TRIES; tries++) {
    const asked = Date.now();
    const queue = await channel.checkQueue(name);
    const counted = queue.messageCount > 0 || queue.consumerCount > 0;
    if (counted || Date.now() - asked < TRUSTED_MS) return queue;
  }
  return await channel.checkQueue(name); // It is the network that is slow.
}

/** Resolves with undefined if there is no such queue. It creates nothing. */
export async function find(
  connection: ChannelModel,
  name: string,
): Promise<Replies.AssertQueue | undefined> {
  try {
    return await aside(connection, (channel) => count(channel, name));
  } catch (error) {
    // A queue whose node is down gets the same code, with other words.
    const missing = codeOf(error) === NOT_FOUND &&
      errorText(error).includes("NOT_FOUND - no queue");
    if (!missing) throw error;
  }
}

/** On a channel of its own, because a refusal closes the channel. */
export async function aside<T>(
  connection: ChannelModel,
  ask: (channel: Channel) => Promise<T>,
): Promise<T> {
  async function onNewChannel(): Promise<T> {
    const channel = await connection.createChannel();
    const answer = await ask(channel.on("error", noop));
    await channel.close();
    return answer;
  }
  return await within(PATIENCE_MS, onNewChannel());
}
