// SPDX-License-Identifier: MIT

import { DontAckAction, type Handler, throwIfAction } from "../actions.ts";
import type { Sender } from "../transport/contract.ts";
import {
  checkFunctions,
  checkName,
  checkOptions,
} from "../transport/options.ts";
import { clone } from "../envelope.ts";
import { errorText } from "../report.ts";

export interface AuditOptions {
  /** Any transport will do. */
  sender: Pick<Sender, "sendCopy">;
  /** Where the copies go. Default: `<the message's topic>.audit`. */
  topic?: string;
}

/** Stores a copy of each handled message, before the original is acked. */
export function audit<T>(
  handler: Handler<T>,
  options: AuditOptions,
): Handler<T> {
  checkOptions("audit", options, ["sender", "topic"]);
  const { sender, topic } = options;
  checkFunctions({ handler, "sender.sendCopy": sender?.sendCopy });
  if (topic !== undefined) checkName("topic", topic);

  return async (message) => {
    const envelope = clone(message.envelope); // The handler may change its own.
    const started = performance.now();
    throwIfAction(await handler(message));
    const headers = {
      ...envelope.headers,
      OriginalTopic: message.topic,
      HandledAt: new Date().toISOString(),
      HandlingMs: Math.round(performance.now() - started),
    };
    const to = topic ?? `${message.topic}.audit`;
    try {
      await sender.sendCopy(to, { ...envelope, headers }, message.topic);
    } catch (cause) {
      // The message did nothing wrong, so no outer wrapper may reject or drop
      // it.
      const why = `its audit copy was not stored: ${errorText(cause)}`;
      throw new DontAckAction(why, { cause });
    }
  };
}
