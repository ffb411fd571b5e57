// SPDX-License-Identifier: MIT

// What keeps a RabbitMQ sample alive: reconnecting, and a clean stop.

import amqplib from "amqplib";
import type { Channel, ChannelModel, ConsumeMessage, Message } from "amqplib";
import type { Arrival } from "../service/envelope.ts";
import {
  isClosed,
  rabbitAt,
  rethrowRoot,
  SOCKET,
} from "../service/rabbitmq/client.ts";
import { tie } from "../service/rabbitmq/client.ts";
import { fromMessage } from "../service/rabbitmq/message.ts";
import type { Broker, Session } from "../service/transport/session.ts";
import { reach, stayConnected } from "../service/transport/session.ts";
import { UsageError } from "./flags.ts";
import { log, run } from "./script.ts";

export function rabbitmqAddress(
  text: string | undefined = Deno.env.get("RABBITMQ_URL"),
): { url: string } {
  const given = text?.trim() || "amqp://guest:guest@localhost:5672";
  const url = URL.parse(given.includes("://") ? given : `amqp://${given}`);
  // A bare "/" or "#" in a password would make part of it pass for the host.
  const torn = url && /@/.test(url.pathname + url.search + url.hash);
  if (url?.hostname && /^amqps?:$/.test(url.protocol) && !torn) {
    return { url: url.href };
  }
  throw new UsageError( // Without the value, which may hold a password.
    "RABBITMQ_URL must look like amqp://user:password@host:5672, " +
      "with any / ? or # in the password percent-encoded",
  );
}

/** Throws if RabbitMQ doesn't answer, so that a wrong address is one line. */
export async function findRabbitMq(): Promise<Broker & { url: string }> {
  const { url } = rabbitmqAddress();
  const broker = { ...rabbitAt(new URL(url)), url };
  const connecting = amqplib.connect(url, SOCKET).catch(rethrowRoot);
  await (await reach(broker, connecting)).close();
  return broker;
}

/** Runs `open`, and runs it again whenever the connection has broken. */
export function listen(
  queue: string,
  open: (url: string, session: Session) => Promise<void>,
): Promise<never> {
  return run(async (signal) => {
    const broker = await findRabbitMq();
    await stayConnected(
      broker,
      { queue, log, signal },
      (session) => open(broker.url, session).catch(rethrowRoot),
    );
  });
}

/** Ends the session if they can't go on, or if a queue has been deleted. */
export function supervise(
  session: Session,
  connection: ChannelModel,
  channel: Channel,
): void {
  tie(session, connection, channel);
  channel.on("return", ({ fields }) => {
    session.lose(`the queue ${fields.routingKey} was deleted`);
  });
}

/** Makes Ctrl-C wait for the message in hand, and notices a cancel. */
export function guard(
  session: Session,
  each: (message: ConsumeMessage) => Promise<unknown>,
): (message: ConsumeMessage | null) => void {
  return (message) => {
    if (!message) return session.lose("the queue was deleted or moved");
    session.work(() =>
      each(message).catch((error) => {
        if (!isClosed(error) || !session.signal.aborted) throw error;
      })
    );
  };
}

let last: { message: Message; arrival: Arrival } | undefined;

/** Converts a message for the pump, and counts how often it has come again. */
export function read(queue: string, message: Message): Arrival {
  // RabbitMQ's own count includes restarts, and from 4.3 leaves out nacks.
  const again = message.fields.redelivered &&
      last?.message.content.equals(message.content) &&
      last.message.properties.messageId === message.properties.messageId
    ? last.arrival
    : undefined;
  const arrival = fromMessage(queue, message, again?.envelope.id);
  if (again) arrival.redeliveries = again.redeliveries + 1;
  last = { message, arrival };
  return arrival;
}
