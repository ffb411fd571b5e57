// SPDX-License-Identifier: MIT

// The flags of a send script, and the greetings that they ask for.

import { sleep } from "../service/transport/session.ts";
import { type Flag, FLAGS, UsageError, whole } from "./flags.ts";
import { fail, readFlags } from "./script.ts";

export interface SendFlags {
  topic: string;
  count: number;
  interval: number;
  body: string | undefined;
}

export const SEND_FLAGS: Record<keyof SendFlags, Flag> = {
  topic: FLAGS.topic,
  count: ["--count N", "stop after N greetings", whole],
  interval: ["--interval MS", "the time between greetings", whole],
  body: ["--body TEXT", "send this text once, as it is", String],
};

export function sendFlags(topic: string): SendFlags {
  const defaults = { topic, count: Infinity, interval: 500, body: undefined };
  const flags = readFlags<SendFlags>(defaults, SEND_FLAGS);
  const { body, count } = flags;
  if (body === undefined || count === Infinity || count === 1) return flags;
  fail(new UsageError(`--body is sent once, so --count can't be ${count}`));
}

/** Yields `count` greetings, `interval` ms apart; or just `body`, if given. */
export async function* greetings(
  { count, interval, body }: Omit<SendFlags, "topic">,
  signal: AbortSignal,
): AsyncGenerator<{ text: string; body: string }> {
  if (body !== undefined) return yield { text: body, body };
  for (let number = 1; number <= count && !signal.aborted; number++) {
    const greeting = `Hello #${number}`;
    yield { text: greeting, body: JSON.stringify({ number, greeting }) };
    if (number < count && interval > 0) await sleep(interval, signal);
  }
}
