// SPDX-License-Identifier: MIT

import { DontAckAction, errorText, type Handler } from "../pump.ts";
import { checkFunctions, checkTopic, type Sender } from "../transport.ts";

export interface AuditOptions {
  /** Any transport will do. */
  sender: Sender;
  /** Where the copies go. Default: `<the message's topic>.audit`. */
  topic?: string;
}

/** Stores a copy of each handled message, before the original is acked. */
export function audit<T>(
  handler: Handler<T>,
  { sender, topic }: AuditOptions,
): Handler<T> {
  checkFunctions({ handler, "sender.send": sender?.send });
  if (topic !== undefined) checkTopic(topic);

  return async (message) => {
    const started = performance.now();
    await handler(message);
    const headers = {
      ...message.envelope.headers,
      OriginalTopic: message.topic,
      HandledAt: new Date().toISOString(),
      HandlingMs: Math.round(performance.now() - started),
    };
    const copy = { ...message.envelope, headers, copyOf: message.topic };
    try {
      await sender.send(topic ?? `${message.topic}.audit`, copy);
    } catch (cause) {
      // The message did nothing wrong, so no outer wrapper may reject or drop
      // it.
      const why = `its audit copy was not stored: ${errorText(cause)}`;
      throw new DontAckAction(why, { cause });
    }
  };
}
