// SPDX-License-Identifier: MIT

// kafkajs's errors in plain words, and which of them reconnecting can't cure.

import kafkajs from "kafkajs";
import { hasCode, UnsafeTopicError } from "../../../kafka.ts";
import { causes, errorText } from "../../report.ts";

/** Trouble that lasts until someone acts. Its text says what to do. */
export class LastingError extends Error {
  readonly retriable = false; // So that kafkajs doesn't try again either.
}

/** The connection failed, as opposed to Kafka, or this package, refusing. */
export const isBroken = (error: unknown): boolean =>
  error instanceof kafkajs.KafkaJSConnectionError;

/** kafkajs wraps its errors, often several deep. This is what is inside. */
export function rootOf(error: unknown): Error & { type?: string } {
  const last = Object(causes(error).at(-1));
  return last.partitions?.[0]?.error ?? last; // A refused deletion has several.
}

class ExplainedError extends Error {
  /** The protocol's name for it, if it has one. */
  readonly type?: string;

  constructor(cause: unknown) {
    const root = rootOf(cause);
    // A refused connection to a host with two addresses has a code and no text.
    super(errorText(root).replace(/: $/, `: ${Object(root).code}`), { cause });
    this.type = root.type;
  }
}

/** An error of kafkajs's is put in plain words. Any other is left as it is. */
export function explain(error: unknown): unknown {
  const theirs = /^KafkaJS/.test(Object(error).name);
  return theirs ? new ExplainedError(error) : error;
}

export function throwExplained(error: unknown): never {
  throw explain(error);
}

const LASTING_CODES =
  /AUTHORIZATION|SASL_MECHANISM|POLICY|INCONSISTENT_GROUP|INVALID_(TOPIC|SESSION|GROUP|CONFIG)/;

export function incurable(error: unknown): string | undefined {
  const ours = causes(error).find((cause) =>
    cause instanceof LastingError || cause instanceof UnsafeTopicError
  );
  if (ours) return errorText(ours);
  if (hasCode(error, LASTING_CODES)) return errorText(error);
  const refusal = loginRefusal(error);
  // The service that hands out tokens may be down for a moment.
  return refusal?.startsWith("SASL OAUTHBEARER auth") ? undefined : refusal;
}

/** kafkajs gives the same error when a connection breaks during the login. */
export function loginRefusal(error: unknown): string | undefined {
  const failure = causes(error)
    .find((cause) => Object(cause).name === "KafkaJSSASLAuthenticationError");
  if (!failure) return;
  const broken =
    /failed: (Connection|Closed conn|Not conn|it has stopped answering)/;
  const text = errorText(failure);
  return broken.test(text) ? undefined : `${text}. Check the sasl option`;
}
