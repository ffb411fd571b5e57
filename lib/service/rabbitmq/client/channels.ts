// SPDX-License-Identifier: MIT

// The channels of a publisher's connection. RabbitMQ refuses a publish by
// closing its channel, which fails every other publish there. These keep one
// publish's fault from becoming another's.

import type { Envelope } from "../../envelope.ts";
import { noop } from "../../transport/session.ts";
import { Confirms, type Route } from "./confirms.ts";
import { codeOf, isClosed } from "./errors.ts";
import type { Link } from "./link.ts";

/** The largest body that RabbitMQ takes by default. */
const USUAL_LIMIT = 16 * 2 ** 20;
const MAX_SHARED = 100;

export class Channels {
  readonly #link: Link;
  /** One for each exchange, since a missing one is the commonest refusal. */
  readonly #shared = new Map<string, Promise<Confirms>>();
  /** The last of the publishes that each have a channel to themselves. */
  #lastAlone: Promise<unknown> = Promise.resolve();

  constructor(link: Link) {
    this.#link = link;
  }

  async publish(route: Route, envelope: Envelope): Promise<void> {
    const risky = (envelope.body?.length ?? 0) > USUAL_LIMIT;
    const shared = risky ? undefined : this.#sharedFor(route.exchange);
    if (!shared) return await this.#publishAlone(route, envelope);
    try {
      await (await shared).publish(route, envelope);
    } catch (error) {
      if (codeOf(error) === undefined && !isClosed(error)) throw error;
      await this.#publishAlone(route, envelope); // Whose fault was it?
    }
  }

  #sharedFor(exchange: string): Promise<Confirms> | undefined {
    const known = this.#shared.get(exchange);
    if (known || this.#shared.size >= MAX_SHARED) return known;
    const forget = (): void => void this.#shared.delete(exchange);
    const opening = Confirms.open(this.#link, forget);
    opening.catch(forget);
    this.#shared.set(exchange, opening);
    return opening;
  }

  #publishAlone(route: Route, envelope: Envelope): Promise<void> {
    const published = this.#lastAlone
      .then(() => this.publishOnNewChannel(route, envelope));
    this.#lastAlone = published.catch(noop);
    return published;
  }

  async publishOnNewChannel(route: Route, envelope: Envelope): Promise<void> {
    const channel = await Confirms.open(this.#link);
    try {
      await channel.publish(route, envelope);
    } finally {
      channel.close();
    }
  }
}
