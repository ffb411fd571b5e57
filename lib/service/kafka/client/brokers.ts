// SPDX-License-Identifier: MIT

// What all the clients of one transport know of the brokers: which answer, and
// which to try next. So the wait for one that is down is paid only once.

import type { Socket } from "node:net";
import type { ISocketFactoryArgs, KafkaConfig } from "kafkajs";
import defaultSocketFactory from "kafkajs/src/network/socketFactory.js";
import { kafkaBrokers } from "../../transport/addresses.ts";
import { Rota } from "../../transport/rota.ts";
import { noop } from "../../transport/session.ts";
import { Pulse } from "./pulse.ts";
import { Uplink } from "./uplink.ts";

export const CONNECTION_TIMEOUT = 3000;
const SLOW_WRITE_MS = 500;
const LARGE_WRITE_BYTES = 32_000;

export interface Host {
  host: string;
  port: number;
}

export const addressOf = ({ host, port }: Host): string => `${host}:${port}`;

export class Brokers {
  readonly rota: Rota = new Rota();
  readonly uplink: Uplink = new Uplink();
  /** The addresses that we were given. A function may give others next time. */
  given: string[] = [];
  readonly #config: KafkaConfig;
  readonly #pulses = new Map<string, Pulse>();

  constructor(config: KafkaConfig) {
    this.#config = config;
    const { brokers } = config;
    if (typeof brokers !== "function") {
      this.given = kafkaBrokers("brokers", brokers);
    }
  }

  /** The one address at which a new client should start. */
  readonly nextSeed = async (): Promise<string[]> => {
    const { brokers } = this.#config;
    if (typeof brokers === "function") {
      this.given = kafkaBrokers("what it returns", await brokers());
    }
    return this.rota.inTurn(this.given, String).slice(0, 1);
  };

  /** Whether we were given another address, which has not failed. */
  hasSeedBesides(address: string): boolean {
    return this.given.some((a) => a !== address && !this.rota.hasFailed(a));
  }

  pulseOf({ host, port }: Host): Pulse {
    const address = addressOf({ host, port });
    const known = this.#pulses.get(address);
    if (known) return known;
    const { ssl, socketFactory = defaultSocketFactory() } = this.#config;
    const to = { host, port, ssl: ssl || null } as ISocketFactoryArgs;
    const pulse = new Pulse({
      patience: this.#patience,
      uplink: this.uplink,
      connect: (onConnect) => socketFactory({ ...to, onConnect }) as Socket,
      onAnswer: () => this.rota.onAnswer(address),
    });
    this.#pulses.set(address, pulse);
    return pulse;
  }

  /**
   * A write that is slow may be waiting for a replica that hangs, and the next
   * may be for that broker. So every broker's time runs from now, side by side.
   */
  watchAllIfSlow(write: Promise<unknown>): void {
    const ended = write.catch(noop);
    const timer = setTimeout(() => {
      for (const pulse of this.#pulses.values()) {
        if (pulse.isConnected) pulse.watch(ended);
      }
      // Only another broker's answer shows that a large write isn't just slow.
      if (this.uplink.backlog(0) < LARGE_WRITE_BYTES) return;
      for (const [host, port] of this.given.map((each) => each.split(":"))) {
        this.pulseOf({ host, port: Number(port) }).watch(ended);
      }
    }, SLOW_WRITE_MS);
    ended.then(() => clearTimeout(timer));
  }

  close(): void {
    for (const pulse of this.#pulses.values()) pulse.close();
  }

  /** By default 10 s, which is how long Kafka takes to replace a leader. */
  get #patience(): number {
    const { requestTimeout = 30_000, connectionTimeout = CONNECTION_TIMEOUT } =
      this.#config;
    return Math.max(requestTimeout / 3, 3 * connectionTimeout);
  }
}
