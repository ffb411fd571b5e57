// SPDX-License-Identifier: MIT

// Keeps a lone receiver's order across a reconnect. RabbitMQ may not know that
// our last connection broke. Until it does, later messages would overtake any
// that it had given to that connection.
//
// A count of consumers can't tell us when that is over, as it goes on counting
// those of a crashed node. So each connection owns an exclusive queue, its sign.

import { Buffer } from "node:buffer";
import type { Channel, ChannelModel } from "amqplib";
import { causes, type Log } from "../../report.ts";
import { sleep, within } from "../../transport/session.ts";
import { NackedError, ReturnedError } from "../client/confirms.ts";
import {
  declareExclusive,
  noteSaying,
  secondsToTakeBack,
} from "../client/exclusive.ts";
import type { Link } from "../client/link.ts";
import type { Publisher } from "../client/publisher.ts";
import { count } from "../client/queues.ts";
import { LOOK_EVERY_MS } from "./lookout.ts";

/** RabbitMQ drops a silent connection within this many heartbeats. */
const HEARTBEATS = 3;
/** Time for a queue to hear that a connection has gone. */
const SETTLE_MS = 1000;

type Fate = "may live" | "gone" | "node down";

/** The last connection that consumed. */
interface Former {
  /** It has none if this user may not declare it. */
  sign?: string;
  /** At the last look. */
  wasAlone: boolean;
  /** It had broken by this time. */
  brokenBy: number;
}

export class Order {
  readonly #topic: string;
  readonly #publisher: Publisher;
  readonly #log: Log;
  #former?: Former;

  constructor(topic: string, publisher: Publisher, log: Log) {
    this.#topic = topic;
    this.#publisher = publisher;
    this.#log = log;
  }

  /** Resolves once this connection may consume, or the signal aborts. */
  async takeOver(
    link: Link,
    channel: Channel,
    signal: AbortSignal,
  ): Promise<void> {
    if (this.#former?.wasAlone) {
      await this.#waitForFormer(link, channel, signal);
    }
    const name = `${this.#topic}.receiver.${crypto.randomUUID().slice(0, 8)}`;
    const sign = await signIfAllowed(await link.opened, name);
    const { consumerCount } = await count(channel, this.#topic);
    if (signal.aborted) return;
    const former = this.#former = { sign, wasAlone: false, brokenBy: 0 };
    this.onLook(consumerCount + 1);
    signal.addEventListener("abort", () => {
      former.brokenBy = Math.min(former.brokenBy, Date.now());
    });
  }

  /** `consumers` is the queue's count, with ours. */
  readonly onLook = (consumers: number): void => {
    this.#former!.wasAlone = consumers <= 1;
    this.#former!.brokenBy = Date.now() + LOOK_EVERY_MS;
  };

  async #waitForFormer(
    link: Link,
    channel: Channel,
    signal: AbortSignal,
  ): Promise<void> {
    const { brokenBy } = this.#former!;
    const holdsForMs: Record<string, number> = {
      "may live": HEARTBEATS * (link.heartbeat || 60) * 1000 + SETTLE_MS,
      "node down": secondsToTakeBack(await link.opened) * 1000,
    };
    let said: Fate | undefined;
    while (!signal.aborted) {
      const fate = await this.#fateOfFormer();
      const { consumerCount } = await count(channel, this.#topic);
      // After a crash, a count of 0 may mean only that there is no leader yet.
      if (consumerCount > 1 || consumerCount === 0 && fate !== "node down") {
        return;
      }
      if (fate === "gone") return await sleep(SETTLE_MS, signal);
      const seconds = Math.ceil(
        (brokenBy + holdsForMs[fate] - Date.now()) / 1000,
      );
      if (seconds <= 0) return;
      if (said !== fate) {
        this.#log.warn(
          `to keep the order of ${this.#topic}, waiting up to ${seconds} s ` +
            "for RabbitMQ to drop this receiver's last connection",
        );
      }
      said = fate;
      await sleep(250, signal);
    }
  }

  async #fateOfFormer(): Promise<Fate> {
    const { sign } = this.#former!;
    if (!sign) return "may live";
    try {
      // A node that hangs, and is not yet given up by the others, won't answer.
      await within(1000, this.#publisher.publish("", sign, noteSaying("ping")));
    } catch (error) {
      if (causes(error).some((e) => e instanceof ReturnedError)) return "gone";
      if (causes(error).some((e) => e instanceof NackedError)) {
        return "node down";
      }
    }
    return "may live";
  }
}

async function signIfAllowed(
  connection: ChannelModel,
  name: string,
): Promise<string | undefined> {
  const fits = Buffer.byteLength(name) <= 255;
  if (fits && await declareExclusive(connection, name) === "ours") return name;
}
