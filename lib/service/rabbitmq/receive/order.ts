// SPDX-License-Identifier: MIT

// Keeps a lone receiver's order across a reconnect. RabbitMQ may not know that
// our last connection broke. Until it does, later messages would overtake any
// that it had given to that connection.
//
// A count of consumers can't tell us when that is over, as it goes on counting
// those of a crashed node. So a receiver shows a sign for as long as it is alone.

import type { Channel } from "amqplib";
import type { Log } from "../../report.ts";
import { noop, sleep } from "../../transport/session.ts";
import { secondsToTakeBack } from "../client/exclusive.ts";
import type { Link } from "../client/link.ts";
import type { Publisher } from "../client/publisher.ts";
import { count, TRUSTED_MS } from "../client/queues.ts";
import { LOOK_EVERY_MS } from "./lookout.ts";
import { type Fate, Sign } from "./sign.ts";

/** RabbitMQ drops a silent connection within this many heartbeats. */
const HEARTBEATS = 3;
const USUAL_HEARTBEAT = 60;
/** Time for a queue to hear that a connection has gone. */
const SETTLE_MS = 1000;
/** A node that is found to be down later than this did not crash, but hung. */
const CRASH_SHOWS_MS = 20_000;
/** The other nodes give up a hung one up to this far apart. */
const GIVING_UP_MS = 15_000;

/** The last connection that consumed. */
interface Former {
  sign: Sign;
  /** Aborts when its session ends. */
  signal: AbortSignal;
  /** At the last look. */
  wasAlone: boolean;
  /** It had broken by this time. */
  brokenBy: number;
  /** When its sign first showed that it had gone, or that its node was down. */
  endSeenAt?: number;
  /** Whether its sign has left a note unanswered. */
  wasSilent?: boolean;
}

export interface OrderOptions {
  topic: string;
  publisher: Publisher;
  log: Log;
  dial(): Link;
  /** Whether the handler has an order to keep. */
  isWanted(): boolean;
}

export class Order {
  readonly #options: OrderOptions;
  #former?: Former;
  /** Our own consumers that RabbitMQ still counts, though their node is down. */
  #dead = 0;

  constructor(options: OrderOptions) {
    this.#options = options;
  }

  /** Resolves once this connection may consume, or the signal aborts. */
  async takeOver(
    link: Link,
    channel: Channel,
    signal: AbortSignal,
  ): Promise<void> {
    const { topic, isWanted } = this.#options;
    if (this.#former?.wasAlone && isWanted()) {
      await this.#waitFor(this.#former, link, channel, signal);
    }
    const isAlone = isWanted() &&
      (await count(channel, topic)).consumerCount <= this.#dead;
    const sign = new Sign(await link.opened, topic);
    if (signal.aborted) return;
    const brokenBy = Date.now() + LOOK_EVERY_MS;
    const former = this.#former = { sign, signal, wasAlone: false, brokenBy };
    signal.addEventListener("abort", () => {
      former.brokenBy = Math.min(former.brokenBy, Date.now());
    });
    if (isAlone) await sign.show().catch(noop);
    await this.#noteAlone(isAlone);
  }

  /** `consumers` is the queue's count, with ours. */
  readonly onLook = async (consumers: number): Promise<void> => {
    this.#former!.brokenBy = Date.now() + LOOK_EVERY_MS;
    if (consumers === 0) return; // No leader has counted them.
    const others = consumers - 1;
    this.#dead = Math.min(this.#dead, others);
    await this.#noteAlone(others === this.#dead && this.#options.isWanted());
  };

  /** A sign that fails costs only time, so that doesn't end the session. */
  async #noteAlone(isAlone: boolean): Promise<void> {
    const former = this.#former!;
    if (isAlone) {
      await former.sign.showAfterTrial(this.#options.dial).catch(noop);
    }
    if (!former.signal.aborted) former.wasAlone = isAlone;
    if (!isAlone) await former.sign.hide().catch(noop);
  }

  async #waitFor(
    former: Former,
    link: Link,
    channel: Channel,
    signal: AbortSignal,
  ): Promise<void> {
    const { topic, publisher, log } = this.#options;
    const takeBackMs = secondsToTakeBack(await link.opened) * 1000;
    let said: number | undefined;
    while (!signal.aborted) {
      const fate = await former.sign.fate(publisher);
      former.wasSilent ||= fate === "silent";
      if (fate === "gone" || fate === "node down") {
        former.endSeenAt ??= Date.now();
      }
      if (await this.#countEndsWait(channel, fate)) return;
      const deadline = holdsUntil(former, fate, link.heartbeat, takeBackMs);
      const seconds = Math.ceil((deadline - Date.now()) / 1000);
      // With any other fate, the consumer that is left may be a live one.
      if (seconds <= 0 && fate === "node down") this.#dead++;
      if (seconds <= 0) return;
      if (said !== deadline) {
        log.warn(
          `to keep the order of ${topic}, waiting up to ${seconds} s ` +
            "for RabbitMQ to drop this receiver's last connection",
        );
      }
      said = deadline;
      await sleep(250, signal);
    }
  }

  /** Whether the queue has dropped our last consumer, or we now have company. */
  async #countEndsWait(channel: Channel, fate: Fate): Promise<boolean> {
    const asked = Date.now();
    const { consumerCount } = await count(channel, this.#options.topic);
    if (consumerCount > this.#dead + 1) return true;
    switch (fate) {
      case "node down": // A count of 0 may mean that there is no leader yet.
        return false;
      case "silent": // A leader that hangs gives a slow 0.
        return consumerCount === 0 && Date.now() - asked < TRUSTED_MS;
      case "lives": // A node that is back has taken its dead off the count.
        return consumerCount === 0;
      default:
        return consumerCount <= this.#dead;
    }
  }
}

/** The time by which the queue will have taken back the connection's messages. */
function holdsUntil(
  { brokenBy, endSeenAt, wasSilent }: Former,
  fate: Fate,
  heartbeat: number,
  takeBackMs: number,
): number {
  if (endSeenAt === undefined) {
    // Short heartbeats don't hurry the other nodes to give up one that hangs.
    const least = fate === "silent" || !heartbeat ? USUAL_HEARTBEAT : 0;
    const seconds = HEARTBEATS * Math.max(heartbeat, least);
    return brokenBy + seconds * 1000 + SETTLE_MS;
  }
  const mayHaveHung = endSeenAt - brokenBy > CRASH_SHOWS_MS &&
    (wasSilent || fate === "node down");
  if (mayHaveHung) return endSeenAt + GIVING_UP_MS + takeBackMs;
  return fate === "gone" ? endSeenAt + SETTLE_MS : brokenBy + takeBackMs;
}
