// SPDX-License-Identifier: MIT

// An exclusive queue, as a sign that a connection lives: RabbitMQ deletes it
// when its owner goes. If the owner's node crashes, Mnesia deletes it too. But
// Khepri keeps it until that node is back, and nacks whatever is sent to it.

import { Buffer } from "node:buffer";
import type { ChannelModel } from "amqplib";
import type { Envelope } from "../../envelope.ts";
import { causes } from "../../report.ts";
import {
  ACCESS_REFUSED,
  codeOf,
  NoClassicQueuesError,
  PRECONDITION_FAILED,
  RESOURCE_LOCKED,
} from "./errors.ts";
import { aside } from "./queues.ts";

const EXCLUSIVE = {
  exclusive: true,
  durable: false,
  // No policy can then make it nack a note.
  arguments: { "x-queue-type": "classic", "x-overflow": "drop-head" },
};

/** Connections to a RabbitMQ that is known to have classic queues turned off. */
export const withoutClassicQueues: WeakSet<ChannelModel> = new WeakSet();

/** Only a closed connection shows that, so the call that finds out starts over. */
export function againIfNoClassic<T>(call: () => Promise<T>): Promise<T> {
  return call().catch((error) => {
    if (!causes(error).some((each) => each instanceof NoClassicQueuesError)) {
      throw error;
    }
    return call();
  });
}

export async function declareExclusive(
  connection: ChannelModel,
  name: string,
): Promise<"ours" | "not ours" | "forbidden"> {
  if (withoutClassicQueues.has(connection)) return "forbidden";
  try {
    await aside(connection, (channel) => channel.assertQueue(name, EXCLUSIVE));
    return "ours";
  } catch (error) {
    const code = codeOf(error);
    if (code === RESOURCE_LOCKED) return "not ours";
    // The user may declare no queue, or the virtual host has room for none.
    if (code !== ACCESS_REFUSED && code !== PRECONDITION_FAILED) throw error;
    return "forbidden";
  }
}

/** It has a body, for RabbitMQ confirms an empty one even during an alarm. */
export function noteSaying(id: string): Envelope {
  return { id, body: Buffer.from("?"), headers: {} };
}

/** How long a quorum queue may take to get back what a crashed node held. */
export function secondsToTakeBack({ connection }: ChannelModel): number {
  const { version } = connection.serverProperties;
  return /^(3|4\.[0-2])\./.test(version) ? 5 : 65;
}
