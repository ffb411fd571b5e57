// SPDX-License-Identifier: MIT

// Stores the copies that a pass over a DLQ makes, on a connection of its own.

import { Buffer } from "node:buffer";
import type { Envelope } from "../envelope.ts";
import { errorText } from "../report.ts";
import { Confirms, toQueue } from "./confirms.ts";
import { ACCESS_REFUSED, alarmText, codeOf, SetUpError } from "./errors.ts";
import { cutToFit } from "./fit.ts";
import type { Link } from "./link.ts";

/** It has a body, for RabbitMQ confirms an empty one even during an alarm. */
const NOTE: Envelope = { id: "note", body: Buffer.from("?"), headers: {} };

export class DlqWriter {
  readonly #link: Link;
  /** One for each queue, so that one's refusal fails nothing for the other. */
  readonly #channels = new Map<string, Promise<Confirms>>();

  private constructor(link: Link) {
    this.#link = link;
  }

  /** Rejects, and says why, unless RabbitMQ takes this user's messages now. */
  static async open(link: Link, dlq: string): Promise<DlqWriter> {
    const writer = new DlqWriter(link);
    const connection = await link.opened;
    const blocked = new Promise<never>((_, reject) => {
      connection.once("blocked", (why) => reject(new Error(alarmText(why))));
    });
    try {
      await Promise.race([writer.notify(""), blocked]); // No queue has that name.
    } catch (cause) {
      const text = `left ${dlq} alone, as a letter that is taken from it ` +
        `must be published again: ${errorText(cause)}`;
      if (codeOf(cause) !== ACCESS_REFUSED) throw new Error(text, { cause });
      const remedy = "Give this user the write permission on amq.default";
      throw new SetUpError(`${text}. ${remedy}`, { cause });
    }
    return writer;
  }

  /** Publishes a note to a queue that may be missing. */
  async notify(queue: string): Promise<void> {
    const route = { ...toQueue(queue), mandatory: false };
    await (await this.#channelFor("")).publish(route, NOTE);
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
