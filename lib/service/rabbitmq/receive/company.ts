// SPDX-License-Identifier: MIT

// Whether a receiver has its queue to itself, and so has an order to keep.

import type { Channel } from "amqplib";
import type { Log } from "../../report.ts";
import { sleep } from "../../transport/session.ts";
import { count } from "../client/queues.ts";

const WATCH_EVERY_MS = 3000;
/** RabbitMQ drops a silent connection within this many heartbeats. */
const HEARTBEATS = 3;

export class Company {
  readonly #topic: string;
  readonly #log: Log;
  /** At the last look, which may have been in an earlier session. */
  #wasAlone = false;

  constructor(topic: string, log: Log) {
    this.#topic = topic;
    this.#log = log;
  }

  /**
   * Call it before consuming. RabbitMQ may not know that our last connection
   * broke, and until it does, later messages would overtake the ones held there.
   */
  async join(
    channel: Channel,
    heartbeat: number,
    signal: AbortSignal,
  ): Promise<void> {
    let consumers = await this.#consumers(channel);
    if (this.#wasAlone && consumers === 1) {
      const seconds = HEARTBEATS * (heartbeat || 60) + 1;
      this.#log.warn(
        `to keep the order of ${this.#topic}, waiting up to ${seconds} s for ` +
          "RabbitMQ to drop this receiver's last connection",
      );
      const deadline = Date.now() + seconds * 1000;
      while (consumers === 1 && Date.now() < deadline && !signal.aborted) {
        await sleep(250, signal);
        consumers = await this.#consumers(channel);
      }
    }
    if (!signal.aborted) this.#wasAlone = consumers === 0;
  }

  /** Notices other receivers come and go, until the signal aborts. */
  async watch(channel: Channel, signal: AbortSignal): Promise<void> {
    for (;;) {
      await sleep(WATCH_EVERY_MS, signal);
      if (signal.aborted) return;
      this.#wasAlone = await this.isAlone(channel);
    }
  }

  /** For a receiver that is consuming. */
  async isAlone(channel: Channel): Promise<boolean> {
    return await this.#consumers(channel) <= 1;
  }

  async #consumers(channel: Channel): Promise<number> {
    return (await count(channel, this.#topic)).consumerCount;
  }
}
