// SPDX-License-Identifier: MIT

// What RabbitMQ's refusals mean, and which of them waiting can cure.

import { causes, errorText } from "../../report.ts";
import type { Broker } from "../../transport/session.ts";
import type { Node } from "./nodes.ts";

export const ACCESS_REFUSED = 403;
export const NOT_FOUND = 404;
export const RESOURCE_LOCKED = 405;
export const PRECONDITION_FAILED = 406;

/** Going on could lose messages, or leave a receiver deaf. */
export class UnsafeQueueError extends Error {}

/** Something that we need and can't create is missing. */
export class SetUpError extends Error {}

/** RabbitMQ has classic queues turned off, and hung up when we declared one. */
export class NoClassicQueuesError extends Error {}

/** RabbitMQ answered, and turned down TLS, the login or the virtual host. */
class ConnectionRefusedError extends Error {}

/** The reply code with which RabbitMQ closed a channel, if it did. */
export function codeOf(error: unknown): number | undefined {
  const { code } = Object(error);
  return typeof code === "number" ? code : undefined;
}

/** A call on a channel or a connection that had closed. */
export function isClosed(error: unknown): boolean {
  return Object(error).name === "IllegalOperationError";
}

/** Puts an error from `amqplib.connect` into words. */
export function connectError(cause: unknown, node: Node): unknown {
  const text = errorText(cause);
  // amqplib drops the reason that RabbitMQ gives here.
  if (text.includes("Expected ConnectionOpenOk")) {
    return new ConnectionRefusedError(
      "the virtual host doesn't exist, or this user may not use it, or it is " +
        "down or at its connection limit: RabbitMQ's log says which",
      { cause },
    );
  }
  if (/ACCESS.REFUSED|SASL mechanism/.test(text)) {
    const remedy = "check the user name and the password";
    return new ConnectionRefusedError(`${text}: ${remedy}`, { cause });
  }
  if (text.includes("wrong version number")) {
    return new ConnectionRefusedError(
      `${node.address} speaks no TLS: use amqp://, or RabbitMQ's TLS port, ` +
        "which is usually 5671",
      { cause },
    );
  }
  const { code, reason = text } = Object(cause);
  if (/^ERR_(TLS|SSL)|CERT|SIGNATURE/.test(code)) {
    const remedy = "Check ca, cert and key in the socket option";
    return new Error(`TLS failed: ${reason}. ${remedy}`, { cause });
  }
  // A balancer with no live node does this too, so it is worth another try.
  const mayBeWrong = !node.hasWorked && node.options.protocol !== "amqps";
  if (mayBeWrong && text.includes("closed abruptly")) {
    return new Error(
      `${node.address} hung up. If that is a TLS port, use amqps://. If it ` +
        "is the management port, use the AMQP port, which is usually 5672",
      { cause },
    );
  }
  // A refused connection to a host with two addresses has no text itself.
  return causes(cause).at(-1);
}

export const TIMEOUT_REMEDY =
  "a message was unacknowledged for longer than the consumer timeout: " +
  "raise consumer_timeout, or the queue's consumer-timeout policy";

/** Adds the remedy to the error with which RabbitMQ closed a channel. */
export function channelError(cause: Error): Error {
  if (!/acknowledgement .* timed out/.test(cause.message)) return cause;
  return new Error(`${TIMEOUT_REMEDY} (${cause.message})`, { cause });
}

export function alarmText(reason: string): string {
  return `RabbitMQ has an alarm (${reason}), and takes no messages until it ` +
    "clears: free disk space or memory on the broker";
}

/** Says why RabbitMQ refused, for a call that is not tried again. */
export function refusalIn(error: unknown): string | undefined {
  const text = errorText(error);
  const refused = error instanceof UnsafeQueueError ||
    error instanceof SetUpError ||
    error instanceof ConnectionRefusedError ||
    // An exclusive consumer gets others the same code, until it leaves.
    (codeOf(error) === ACCESS_REFUSED && !text.includes("in exclusive use"));
  return refused ? text : undefined;
}

/**
 * The broker as one receiver or watch sees it. What has worked before may work
 * again: a virtual host restarts, an authentication service comes back, an
 * exchange is declared anew. The login has always worked before, in `connect`.
 */
export class ReconnectingBroker implements Broker {
  readonly name: string;
  /** Whether a session has opened, with all its permissions and queues. */
  hasWorked = false;

  constructor(name: string) {
    this.name = name;
  }

  readonly incurable = (error: unknown): string | undefined => {
    if (error instanceof UnsafeQueueError) return error.message;
    if (error instanceof NoClassicQueuesError) return error.message;
    if (this.hasWorked || error instanceof ConnectionRefusedError) return;
    return refusalIn(error);
  };
}
