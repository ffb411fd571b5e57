// SPDX-License-Identifier: MIT

// Stands between a client and Kafka, to slow, stall, reset or spoil its connections.

import { Buffer } from "node:buffer";
import { once } from "node:events";
import { createConnection, createServer, type Socket } from "node:net";
import type { Options } from "../../../../compose/harness/connect.ts";
import { type Place, sleep } from "../../../../compose/harness/place.ts";

export interface Proxy {
  /** The client's sockets, open or not. */
  sockets: Socket[];
  /** While it is set, nothing is passed on and nothing is closed. */
  stalled: boolean;
  /** Those of its own sockets that pass nothing on, though new ones do. */
  dead: Set<Socket>;
  /** Makes every socket that is open now one of the `dead`. */
  silence(): void;
  /** For how many ms a chunk of an answer is held back. */
  delayOf(socket: Socket): number;
  onAccept(socket: Socket): void;
  /** Sees each chunk of a request, and may return another in its place. */
  onRequest(chunk: Buffer, socket: Socket): Buffer | undefined;
  /** Sees each chunk of an answer, and may change it. */
  onAnswer(chunk: Buffer): void;
  reset(): void;
}

/** `via` is a transport whose every socket goes through the proxy. */
export async function proxied(
  place: Place,
  options: Options = {},
): Promise<{ proxy: Proxy; via: Place["broker"] }> {
  const [host, port] = (place.options.brokers as string[])[0].split(":");
  const proxy: Proxy = {
    sockets: [],
    stalled: false,
    dead: new Set(),
    silence: () => accepted.forEach((socket) => proxy.dead.add(socket)),
    delayOf: () => 0,
    onAccept: () => {},
    onRequest: () => undefined,
    onAnswer: () => {},
    reset: () => accepted.forEach((socket) => socket.resetAndDestroy()),
  };
  const accepted = new Set<Socket>();
  const server = createServer({ allowHalfOpen: true }, (client) => {
    const broker = createConnection({ host, port: +port, noDelay: true });
    accepted.add(client.setNoDelay());
    const isCut = (): boolean => proxy.stalled || proxy.dead.has(client);
    let answered = Promise.resolve();
    client.on("data", (chunk: Buffer) => {
      if (!isCut()) broker.write(proxy.onRequest(chunk, client) ?? chunk);
    });
    broker.on("data", (chunk: Buffer) => {
      proxy.onAnswer(chunk);
      if (isCut()) return;
      const delay = proxy.delayOf(client);
      const due = delay > 0 ? sleep(delay) : undefined;
      answered = answered.then(() => due).then(() => void client.write(chunk));
    });
    client.on("end", () => isCut() || broker.end());
    broker.on("close", () => isCut() || answered.then(() => client.end()));
    client.on("close", () => accepted.delete(client) && broker.destroy());
    for (const socket of [client, broker]) socket.on("error", () => {});
    proxy.onAccept(client);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  place.stack.defer(() => {
    for (const socket of accepted) socket.destroy();
    server.close();
  });

  function socketFactory({ onConnect }: { onConnect(): void }): Socket {
    const to = { host: "127.0.0.1", port: Object(server.address()).port };
    proxy.sockets.push(createConnection(to, onConnect));
    return proxy.sockets.at(-1)!;
  }
  return { proxy, via: await place.connect({ ...options, socketFactory }) };
}

/**
 * A host that refuses some settings of a new topic. Kafka ships no policy
 * class, so the proxy turns each such value into one that is invalid.
 */
export async function fussyHost(
  place: Place,
  refuses: (setting: string, value: number) => boolean,
): Promise<Place["broker"]> {
  const { proxy, via } = await proxied(place);
  const CREATE_TOPICS = 19;
  const setting =
    /(retention\.ms|retention\.bytes|min\.insync\.replicas|max\.message\.bytes)(\0.)(-?\d+)/gs;
  proxy.onRequest = (chunk) => {
    if (chunk.readInt16BE(4) !== CREATE_TOPICS) return;
    const spoiled = chunk.toString("latin1").replace(
      setting,
      (all, name, length, value) =>
        refuses(name, +value) ? name + length + "x".repeat(value.length) : all,
    );
    return Buffer.from(spoiled, "latin1");
  };
  return via;
}
