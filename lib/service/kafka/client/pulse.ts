// SPDX-License-Identifier: MIT

// Tells a broker that hangs from one that is slow. A quota, a large batch or a
// rebalance can hold up an answer for long, but a live broker still tells its
// versions to a new connection. So we ask that before we give up on it.

import { Buffer } from "node:buffer";
import type { Socket } from "node:net";
import type { Uplink } from "./uplink.ts";

// Time is counted in ticks, so that a handler that blocks this process uses up
// only one.
const TICKS = 20;
const PROBE_AFTER = 12;

/** What a narrow link carries in a tick: by default, 32 KB a second. */
const BYTES_PER_TICK = 16_000;

/** ApiVersions, version 0, which needs no login. */
const PROBE = Buffer.from("0000000a0012000000000001ffff", "hex");

export interface PulseOptions {
  /** For how many ms the broker may say nothing at all while we wait. */
  patience: number;
  uplink: Uplink;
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
    if (this.#silentTicks < TICKS + this.#ticksForUploads) return;
    // A broker that has hung gets 4 s, not 10, until it answers again.
    this.#state = "hung";
    this.#silentTicks = PROBE_AFTER;
    const error = new Error("it has stopped answering");
    for (const socket of this.#sockets) socket.destroy(error);
  }

  get #ticksForUploads(): number {
    if (this.#state === "hung") return 0;
    const { uplink, patience } = this.#options;
    return Math.floor(uplink.backlog(patience / 2) / BYTES_PER_TICK);
  }

  /** It stays open past the verdict, since a late answer clears the broker. */
  #sendProbe(): Socket | undefined {
    const { connect, uplink } = this.#options;
    const onEnd = uplink.carry(0);
    // A broker at its limit of connections hangs up, which a hung one can't.
    const onTurnedAway = (): void => void (this.#silentTicks = 0);
    try {
      const socket = connect(() => socket.write(PROBE));
      return socket.on("data", this.#hear).once("data", () => onEnd(true))
        .on("end", onTurnedAway)
        .on("error", ({ code }: NodeJS.ErrnoException) => {
          if (code === "ECONNRESET" || code === "EPIPE") onTurnedAway();
        })
        .once("close", () => this.#probe = undefined);
    } catch {
      return; // The user's socketFactory threw. The next tick tries again.
    }
  }
}
