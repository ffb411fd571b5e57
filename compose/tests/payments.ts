// SPDX-License-Identifier: MIT

// A payments API that is as strict as a real one, and fails when it is told to.

import { once } from "node:events";
import { createServer, type IncomingMessage, type Server } from "node:http";
import { json } from "node:stream/consumers";
import { freePort } from "../brokers/ports.ts";
import { read } from "../tools/docs/blocks.ts";

/** A status, whose 3xx leads to a login page, or a way to give no answer. */
export type Fault = number | "hangs" | "hangs up" | "charges, and hangs up";

export class Payments implements AsyncDisposable {
  /** The id of each order that was charged, once for each charge. */
  readonly charged: string[] = [];
  faultOf: (orderId: string) => Fault | undefined = () => undefined;
  readonly #keys = new Set<string>();
  readonly #port = freePort();
  #server: Server | undefined;

  /** charge.ts, with this API's address. */
  get client(): string {
    return read("compose/examples/charge.ts")
      .replace("localhost:3000", `127.0.0.1:${this.#port}`);
  }

  /** Until this is called, it refuses connections. */
  async open(): Promise<void> {
    if (this.#server) return;
    this.#server = createServer(async (request, response) => {
      const answer = await this.#answer(request);
      if (answer === "hangs up") request.socket.destroy();
      else if (answer !== "hangs") {
        response.writeHead(answer, { Location: "/login" }).end("{}");
      }
    }).listen(this.#port, "127.0.0.1");
    await once(this.#server, "listening");
  }

  async #answer(
    request: IncomingMessage,
  ): Promise<number | "hangs" | "hangs up"> {
    const { method, url, headers } = request;
    const order = Object(await json(request).catch(() => {}));
    const key = headers["idempotency-key"];
    if (url === "/login") return 200;
    if (url !== "/charges") return 404;
    if (method !== "POST") return 405;
    if (headers["content-type"] !== "application/json") return 415;
    if (typeof key !== "string") return 400;
    if (!order.orderId || !(order.cents > 0)) return 422;

    const fault = this.faultOf(order.orderId);
    if (fault && fault !== "charges, and hangs up") return fault;
    if (!this.#keys.has(key)) this.charged.push(order.orderId);
    this.#keys.add(key);
    return fault ? "hangs up" : 201;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#server) return;
    const closed = once(this.#server.close(), "close");
    this.#server.closeAllConnections();
    await closed;
  }
}

export const order = (orderId: unknown, cents: unknown = 500): string =>
  JSON.stringify({ orderId, cents });
