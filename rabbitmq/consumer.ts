// SPDX-License-Identifier: MIT

// Ties a channel and its consumers to a session: if either ends, so does the
// other.

import type { Channel, Message } from "amqplib";
import type { Session } from "../lib/session.ts";
import type { Connection } from "./connection.ts";

/**
 * On its own connection, since RabbitMQ stops reading from a busy publisher's.
 */
export async function openChannel(
  rabbit: Connection,
  session: Session,
): Promise<Channel> {
  const connection = await rabbit.dial();
  session.onEnd(() => connection.close());
  connection.on("close", (error) => session.lose(error ?? new Error("closed")));
  const channel = await connection.createChannel();
  session.onEnd(() => channel.close());
  channel.on("error", session.lose);
  return channel;
}

export async function consume(
  channel: Channel,
  session: Session,
  queue: string,
  onMessage: (message: Message) => unknown,
): Promise<void> {
  const { consumerTag } = await channel.consume(queue, (message) => {
    if (message) session.work(() => onMessage(message));
    else session.lose(new Error(`the queue ${queue} was deleted or moved`));
  });
  // Cancelling makes the channel pass on any acks that it still holds.
  session.onEnd(() => channel.cancel(consumerTag));
}
