// SPDX-License-Identifier: MIT

// The sockets of one client. kafkajs only asks the broker to close them, and
// only once every request has been answered, which a stalled broker never does.

import type { Buffer } from "node:buffer";
import type { Socket } from "node:net";
import type { ISocketFactory } from "kafkajs";
import defaultSocketFactory from "kafkajs/src/network/socketFactory.js";

export class Sockets {
  /** Whether a broker has answered a request with a TLS alert. */
  metTls = false;
  /** kafkajs may report only that it is not connected. */
  lastError?: Error;
  /** Whether a TLS handshake has ended well, with no answer to follow it. */
  silentAfterTls = false;
  onClose?: () => void;
  readonly #open = new Set<Socket>();
  readonly #connect: ISocketFactory;

  constructor(connect: ISocketFactory = defaultSocketFactory()) {
    this.#connect = connect;
  }

  readonly factory: ISocketFactory = (to) => {
    const socket = this.#connect(to) as Socket;
    this.#open.add(socket);
    socket.once("close", () => {
      this.#open.delete(socket);
      this.onClose?.();
    });
    socket.once("error", (error) => this.lastError = error);
    socket.once("secureConnect", () => this.silentAfterTls = true);
    socket.once("data", (first: Buffer) => {
      this.silentAfterTls = false;
      // Kafka's own answers start with their size, and none is that large.
      this.metTls ||= first[0] === 0x15 && first[1] === 0x03;
    });
    return socket;
  };

  /** The error makes kafkajs fail what is waiting, and clear its timers. */
  destroy(error: Error): void {
    for (const socket of this.#open) socket.destroy(error);
  }
}
