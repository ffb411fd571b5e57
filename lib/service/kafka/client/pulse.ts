// SPDX-License-Identifier: MIT

// Tells a broker that hangs from one that is slow. A quota, a large batch or a
// rebalance can hold up an answer for long, but a live broker still tells its
// versions to a new connection. So we ask that before we give up on it.

import { Buffer } from "node:buffer";
import type { Socket } from "node:net";
import { noop } from "../../transport/session.ts";
import { destroy } from "./sockets.ts";

// Time is counted in ticks, so that a handler that blocks this process uses up
// only one.
const TICKS = 20;
const PROBE_AFTER = 12;

/** ApiVersions, version 0, which needs no login. */
const PROBE = Buffer.from("0000000a0012000000000001ffff", "hex");

export interface PulseOptions {
  /** For how many ms the broker may say nothing at all while we wait. */
  patience: number;
  connect(onConnect: () => void): Socket;
  onAnswer(): void;
}

/** One broker, as all the clients of a transport hear it. */
export class Pulse {
  readonly #options: PulseOptions;
  readonly #sockets = new Set<Socket>();
  #state: "never heard" | "alive" | "hung" = "never heard";
  #awaited = 0;
  #silentTicks = 0;
  #timer?: NodeJS.Timeout;
  #probe?: Socket;

  constructor(options: PulseOptions) {
    this.#options = options;
  }

  get wasNeverHeard(): boolean {
    return this.#state === "never heard";
  }

  get isConnected(): boolean {
    return this.#sockets.size > 0;
  }

  listenTo(socket: Socket): void {
    this.#sockets.add(socket);
    socket.on("data", this.#hear);
    socket.once("close", () => this.#sockets.delete(socket));
  }

  /** If the broker hangs meanwhile, every socket to it fails, and so will this. */
  watch<T>(answer: Promise<T>): Promise<T> {
    this.#awaited++;
    const every = this.#options.patience / TICKS;
    this.#timer ??= setInterval(() => this.#tick(), every).unref();
    return answer.finally(() => this.#awaited--);
  }

  close(): void {
    clearInterval(this.#timer);
    this.#probe?.destroy();
  }

  readonly #hear = (): void => {
    this.#state = "alive";
    this.#silentTicks = 0;
    this.#probe?.destroy();
    this.#options.onAnswer();
  };

  #tick(): void {
    if (this.#awaited === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
      if (this.#state !== "hung") this.#silentTicks = 0;
      return;
    }
    if (++this.#silentTicks >= PROBE_AFTER) this.#probe ??= this.#sendProbe();
    if (this.#silentTicks < TICKS) return;
    // Until it is heard again, it gets only the time that a probe has.
    this.#state = "hung";
    this.#silentTicks = PROBE_AFTER;
    destroy(this.#sockets, new Error("it has stopped answering"));
  }

  /** It stays open past the verdict, since a late answer clears the broker. */
  #sendProbe(): Socket {
    const socket = this.#options.connect(() => socket.write(PROBE));
    return socket.on("data", this.#hear).on("error", noop)
      .once("close", () => this.#probe = undefined);
  }
}
