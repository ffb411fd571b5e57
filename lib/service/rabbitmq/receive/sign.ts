// SPDX-License-Identifier: MIT

// An exclusive queue that a lone receiver's connection owns. Once that has
// broken, a note to the queue tells what RabbitMQ has made of the connection.

import { Buffer } from "node:buffer";
import type { ChannelModel } from "amqplib";
import { within } from "../../transport/session.ts";
import { NackedError, ReturnedError } from "../client/confirms.ts";
import { ACCESS_REFUSED, codeOf } from "../client/errors.ts";
import { declareExclusive, noteSaying } from "../client/exclusive.ts";
import type { Link } from "../client/link.ts";
import type { Publisher } from "../client/publisher.ts";
import { aside } from "../client/queues.ts";

/** It is "silent" on a node that hangs, and that the others still wait for. */
export type Fate = "lives" | "silent" | "node down" | "gone" | "unknown";

const ANSWER_MS = 1000;
/** Well short of the time after which the publisher would blame its own node. */
const PING_AGAIN_MS = 10_000;

export class Sign {
  readonly #connection: ChannelModel;
  readonly #topic: string;
  readonly #name: string;
  #state: "hidden" | "shown" | "refused" = "hidden";
  #ping?: Promise<Fate>;

  constructor(connection: ChannelModel, topic: string) {
    this.#connection = connection;
    this.#topic = topic;
    this.#name = `${topic}.receiver.${crypto.randomUUID().slice(0, 8)}`;
  }

  /**
   * RabbitMQ may answer the declare by closing the connection, as when classic
   * queues are off or most nodes are down. So one that consumes tries on another.
   */
  async showAfterTrial(dial: () => Link): Promise<void> {
    if (this.#state !== "hidden") return;
    const link = dial();
    this.#state = "refused";
    try {
      const trial = new Sign(await link.opened, this.#topic);
      await trial.show();
      await trial.hide();
    } finally {
      await link.close();
    }
    this.#state = "hidden";
    await this.show();
  }

  /** After a refusal, it asks again only once it has been hidden. */
  async show(): Promise<void> {
    if (Buffer.byteLength(this.#name) > 255) this.#state = "refused";
    if (this.#state !== "hidden") return;
    const state = await declareExclusive(this.#connection, this.#name);
    this.#state = state === "ours" ? "shown" : "refused";
  }

  async hide(): Promise<void> {
    const wasShown = this.#state === "shown";
    this.#state = "hidden";
    if (!wasShown) return;
    await aside(this.#connection, (channel) => channel.deleteQueue(this.#name));
  }

  async fate(publisher: Publisher): Promise<Fate> {
    if (this.#state !== "shown") return "unknown";
    this.#ping ??= this.#ask(publisher).finally(() => this.#ping = undefined);
    const fate = await within(ANSWER_MS, this.#ping).catch(() =>
      "silent" as const
    );
    // In an alarm it is our own note that is held up.
    return fate === "silent" && publisher.isBlocked ? "unknown" : fate;
  }

  async #ask(publisher: Publisher): Promise<Fate> {
    try {
      const note = noteSaying("ping");
      await within(PING_AGAIN_MS, publisher.notify(this.#name, note));
      return "lives";
    } catch (error) {
      if (error instanceof ReturnedError) return "gone";
      if (error instanceof NackedError) return "node down";
      if (codeOf(error) !== ACCESS_REFUSED) return "silent";
      this.#state = "refused";
      return "unknown";
    }
  }
}
