// SPDX-License-Identifier: MIT

// RabbitMQ's count of a queue leaves out what a consumer holds, and a watch
// holds every letter. So we ask whoever has the DLQ's lock how many there are.

import { Buffer } from "node:buffer";
import type { Channel, Message } from "amqplib";
import { noop, within } from "../../transport/session.ts";
import { alarmText } from "../client/errors.ts";
import { aside } from "../client/queues.ts";
import type { Access } from "./access.ts";
import { notify } from "./publish.ts";

/** RabbitMQ's own way to answer a channel, which takes no queue. */
const REPLY_TO = "amq.rabbitmq.reply-to";
const ANSWER_MS = 1000;

/** Rejects if the owner doesn't answer, or we may not ask. */
export async function askLength(
  access: Access,
  lock: string,
): Promise<number> {
  function ask(channel: Channel): Promise<number> {
    return new Promise((resolve, reject) => {
      const onAnswer = (answer: Message | null): void =>
        resolve(Number(answer?.properties.messageId));
      channel.on("error", reject).consume(REPLY_TO, onAnswer, { noAck: true })
        .then(() => {
          channel.sendToQueue(lock, Buffer.from("?"), { replyTo: REPLY_TO });
        }).catch(reject);
    });
  }
  const link = await access.publishing();
  if (link.alarm) throw new Error(alarmText(link.alarm));
  return await aside(await link.opened, (it) => within(ANSWER_MS, ask(it)));
}

/** For the lock's owner, with each note that it gets. */
export function tellLength(access: Access, { properties }: Message): void {
  if (!properties.replyTo || access.length === undefined) return;
  notify(access, properties.replyTo, `${access.length}`).catch(noop);
}
