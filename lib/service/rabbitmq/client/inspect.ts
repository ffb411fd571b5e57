// SPDX-License-Identifier: MIT

// AMQP has no way to ask what a queue is like. But RabbitMQ's refusals say, so
// we make requests that change nothing, and read those.

import { isDeepStrictEqual } from "node:util";
import type { ChannelModel } from "amqplib";
import { errorText } from "../../report.ts";
import { noop } from "../../transport/session.ts";
import {
  ACCESS_REFUSED,
  codeOf,
  PRECONDITION_FAILED,
  UnsafeQueueError,
} from "./errors.ts";
import {
  aside,
  differingSetting,
  NEVER_DROP,
  type Queue,
  sourceQueue,
} from "./queues.ts";

export type QueueType = "quorum" | "classic";
type Arguments = Record<string, unknown>;

export interface Traits {
  type: QueueType;
  /** Whether it has just the arguments that we give a source. */
  ours: boolean;
  /** If this user may find them out. */
  arguments?: Arguments;
}

export const OUR_TRAITS: Traits = {
  type: "quorum",
  ours: true,
  arguments: NEVER_DROP,
};

/** Whether the queue is known to serve one consumer at a time. */
export function isSingleActive(traits: Traits): boolean {
  return !!traits.arguments?.["x-single-active-consumer"];
}

/** More than any queue has. */
const MAX_ARGUMENTS = 20;

/** For a queue that exists. */
export async function traitsOf(
  connection: ChannelModel,
  name: string,
): Promise<Traits> {
  const found = await argumentsOf(connection, sourceQueue(name));
  if (isDeepStrictEqual(found, NEVER_DROP)) return OUR_TRAITS;
  return {
    type: await typeOf(connection, name),
    ours: false,
    arguments: found,
  };
}

/** What a queue that exists was declared with. Its policies don't show. */
export async function argumentsOf(
  connection: ChannelModel,
  expected: Queue,
): Promise<Arguments | undefined> {
  const guess: Arguments = { ...expected.arguments };
  // Each refusal names one argument that differs, and its value.
  for (let n = 0; n < MAX_ARGUMENTS; n++) {
    const refusal = await redeclare(connection, expected.name, guess);
    if (!refusal) return guess;
    if (!correct(guess, refusal)) return;
  }
}

/** Refuses a stream. In doubt it says "quorum", for which we take more care. */
export async function typeOf(
  connection: ChannelModel,
  name: string,
): Promise<QueueType> {
  // Only a stream takes an offset, and a stream wants a prefetch too.
  const options = { arguments: { "x-stream-offset": "next" } };
  try {
    await aside(connection, (channel) => channel.consume(name, noop, options));
  } catch (error) {
    if (codeOf(error) !== PRECONDITION_FAILED) throw error;
    const text = errorText(error);
    if (text.includes("of queue type rabbit_classic_queue")) return "classic";
    if (text.includes("prefetch count is not set")) {
      throw new UnsafeQueueError(
        `${name} is a stream, which keeps a message that is acked and never ` +
          "delivers it again if it isn't: use a quorum or a classic queue",
      );
    }
  }
  return "quorum";
}

/** Resolves with RabbitMQ's refusal, or with nothing if the arguments match. */
async function redeclare(
  connection: ChannelModel,
  name: string,
  guess: Arguments,
): Promise<Error | undefined> {
  // With this, a queue that has just been deleted can't be created by mistake.
  const options = { arguments: { ...guess, "x-max-age": "invalid" } };
  try {
    await aside(connection, (channel) => channel.assertQueue(name, options));
  } catch (error) {
    const code = codeOf(error);
    if (code !== PRECONDITION_FAILED && code !== ACCESS_REFUSED) throw error;
    return error as Error;
  }
}

/** Puts right the argument that a refusal names, and says whether it could. */
function correct(guess: Arguments, refusal: Error): boolean {
  const name = differingSetting(refusal);
  const current = refusal.message.match(
    /but current is (?:none|(?:the value )?'(.*?)'(?: of type '(\w+)')?)"$/,
  );
  if (!name?.startsWith("x-") || !current) return false;
  const [, text, type] = current;
  if (text === undefined) delete guess[name];
  else if (type === "bool") guess[name] = text === "true";
  else if (type !== "longstr" && /^-?\d+$/.test(text)) guess[name] = +text;
  else guess[name] = text;
  return true;
}
