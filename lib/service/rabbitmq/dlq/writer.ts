// SPDX-License-Identifier: MIT

// Stores the copies that a pass over a DLQ makes, on a connection of its own.

import { Buffer } from "node:buffer";
import type { Envelope } from "../../envelope.ts";
import { errorText } from "../../report.ts";
import { Confirms, toQueue } from "../client/confirms.ts";
import {
  ACCESS_REFUSED,
  alarmText,
  codeOf,
  SetUpError,
} from "../client/errors.ts";
import { cutToFit } from "../client/fit.ts";
import type { Link } from "../client/link.ts";

/** It has a body, for RabbitMQ confirms an empty one even during an alarm. */
const NOTE: Envelope = { id: "note", body: Buffer.from("?"), headers: {} };

export class DlqWriter {
  readonly #link: Link;
  /** One for each queue, so that one's refusal fails nothing for the other. */
  readonly #channels = new Map<string, Promise<Confirms>>();

  constructor(link: Link) {
    this.#link = link;
  }

  /** Rejects, and says why, unless RabbitMQ takes this user's messages now. */
  async checkMayPublish(dlq: string): Promise<void> {
    try {
      await this.notify(""); // No queue has that name.
    } catch (cause) {
      const text = `left ${dlq} alone, as a letter that is taken from it ` +
        `must be published again: ${errorText(cause)}`;
      if (codeOf(cause) !== ACCESS_REFUSED) throw new Error(text, { cause });
      const remedy = "Give this user the write permission on amq.default";
      throw new SetUpError(`${text}. ${remedy}`, { cause });
    }
  }

  /** Publishes a note to a queue that may be missing. An alarm fails it at once. */
  async notify(queue: string): Promise<void> {
    if (this.#link.alarm) throw new Error(alarmText(this.#link.alarm));
    const connection = await this.#link.opened;
    const channel = await this.#channelFor("");
    const route = { ...toQueue(queue), mandatory: false };
    await new Promise((resolve, reject) => {
      const onAlarm = (why: string): void => reject(new Error(alarmText(why)));
      connection.once("blocked", onAlarm);
      channel.publish(route, NOTE).then(resolve, reject)
        .finally(() => connection.off("blocked", onAlarm));
    });
  }

  /** Stores copies in order, and says for each whether it was confirmed. */
  async store(
    queue: string,
    copies: Envelope[],
    options?: { renewing: boolean },
  ): Promise<PromiseSettledResult<void>[]> {
    const channel = await this.#channelFor(queue);
    const [route, { frameMax }] = [toQueue(queue), this.#link];
    const results = await Promise.allSettled(
      copies.map((copy) =>
        channel.publish(route, cutToFit(copy, frameMax, options))
      ),
    );
    // A queue that has been full refuses that channel until it is 80% full.
    if (results.some(({ status }) => status === "rejected")) {
      this.#channels.delete(queue);
      channel.close();
    }
    return results;
  }

  #channelFor(queue: string): Promise<Confirms> {
    const channel = this.#channels.get(queue) ?? Confirms.open(this.#link);
    this.#channels.set(queue, channel);
    return channel;
  }
}
