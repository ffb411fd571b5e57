// SPDX-License-Identifier: MIT

// The settings that we give amqplib, and how we read its errors and its events.

import type { Channel, ChannelModel } from "amqplib";
import { type Broker, noop, type Session } from "../transport/session.ts";
import { causes, errorText } from "../report.ts";
import { keepHeaderBytes } from "./headers.ts";

// Without noDelay, a publish that follows an ack waits some 40 ms.
export const SOCKET = { noDelay: true, timeout: 7000 };

/** Named by its host and port, and never by its password. */
export function rabbitAt(
  { protocol = "", hostname = "localhost", port }: {
    protocol?: string;
    hostname?: string;
    port?: string | number;
  },
): Broker {
  const usual = protocol.startsWith("amqps") ? 5671 : 5672;
  return { name: `RabbitMQ at ${hostname}:${port || usual}`, incurable };
}

/** The session, the connection and the channel all end together. */
export function tie(
  session: Session,
  connection: ChannelModel,
  channel: Channel,
): void {
  keepHeaderBytes(connection);
  connection.on("error", noop); // "close" follows, with the error.
  connection.on("close", (error) => session.lose(error ?? new Error("closed")));
  channel.on("error", session.lose);
  session.onEnd(() => connection.close());
  session.onEnd(() => channel.close()); // It first passes on our last acks.
}

/** A refused connection to a host with two addresses has no text itself. */
export function rethrowRoot(error: unknown): never {
  throw causes(error).at(-1);
}

/** An ack on a closed channel. The broker has taken that message back. */
export const isClosed = (error: unknown): boolean =>
  Object(error).name === "IllegalOperationError";

function incurable(error: unknown): string | undefined {
  const text = errorText(error);
  if (text.includes("inequivalent arg")) {
    return `a queue exists with settings that could lose messages: ${text}`;
  }
  if (text.includes("Expected ConnectionOpenOk")) {
    return "the virtual host doesn't exist, or this user may not use it";
  }
  if (/ACCESS.REFUSED|NOT.ALLOWED/.test(text)) return text;
}
