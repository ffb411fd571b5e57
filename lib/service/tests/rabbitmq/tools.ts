// SPDX-License-Identifier: MIT

// What the RabbitMQ tests share: a faulty network, calls on a DLQ, and an
// operator's command line.

import { Buffer } from "node:buffer";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import { fromConda } from "../../../../compose/brokers/install.ts";
import { RABBITMQ_VERSION } from "../../../../compose/brokers/local-rabbitmq.ts";
import { freePort } from "../../../../compose/brokers/ports.ts";
import { Script } from "../../../../compose/demo/script.ts";
import { bytes, memoryLog } from "../../../../compose/harness/fakes.ts";
import { type Place, range, until } from "../../../../compose/harness/place.ts";
import type { OwnBroker } from "../../../../compose/harness/own-brokers.ts";
import { Connection } from "../../rabbitmq/client/connection.ts";
import { letterStore } from "../../rabbitmq/dlq/dead-letters.ts";
import type { Counts } from "../../transport/contract.ts";

const HEARTBEAT = Buffer.from("08000000000000ce", "hex");

export interface Proxy {
  url: string;
  /** The sockets that clients have not wholly closed. */
  open: Set<Socket>;
  accepted: number;
  /** While it is true, nothing passes, and nothing is closed. */
  stalled: boolean;
  replyBytesPerSecond?: number;
  /** Sees, and may change, what the broker sends. */
  onReply: (chunk: Buffer, client: Socket) => void;
  reset(): void;
}

/** A proxy in front of the place's broker, or of another of its ports. */
export async function startProxy(
  place: Place,
  to = place.options.url as string,
): Promise<Proxy> {
  const target = new URL(to);
  const server = createServer({ allowHalfOpen: true }, (client) => {
    const broker = connect(+target.port || 5672, target.hostname);
    proxy.accepted++;
    proxy.open.add(client);
    for (const socket of [client, broker]) {
      socket.setNoDelay(true).on("error", () => {});
    }
    client.on("data", (chunk) => proxy.stalled || broker.write(chunk));
    broker.on("data", (chunk: Buffer) => {
      if (proxy.stalled) return;
      if (proxy.replyBytesPerSecond) {
        const ms = 1000 * chunk.length / proxy.replyBytesPerSecond;
        broker.pause();
        setTimeout(() => broker.resume(), ms);
      }
      client.write(chunk);
      proxy.onReply(chunk, client);
    });
    broker.on("close", () => proxy.stalled || client.end());
    // Only a write tells a socket that is closed from one that is half closed.
    client.on("end", () => {
      const probe = setInterval(() => client.write(HEARTBEAT), 20);
      client.on("close", () => clearInterval(probe));
    });
    client.on("close", () => {
      proxy.open.delete(client);
      broker.destroy();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = new URL(target);
  url.host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const proxy: Proxy = {
    url: url.href,
    open: new Set(),
    accepted: 0,
    stalled: false,
    onReply() {},
    reset: () => proxy.open.forEach((socket) => socket.destroy()),
  };
  place.stack.defer(async () => {
    proxy.reset();
    await once(server.close(), "close");
  });
  return proxy;
}

export interface LeakyProxy {
  url: URL;
  open(): Promise<unknown>;
  /** Resets the clients' side, and returns a way to close the broker's. */
  reset(): () => void;
}

/** A way to the broker that never tells it of a client's reset. */
export function leakyProxy(place: Place): LeakyProxy {
  const url = new URL(place.options.url as string);
  const target = { host: url.hostname, port: +url.port || 5672, noDelay: true };
  const [clients, brokers]: Socket[][] = [[], []];
  const server = createServer({ noDelay: true }, (client) => {
    const broker = connect(target);
    clients.push(client.on("error", () => {}));
    brokers.push(broker.on("error", () => {}));
    client.on("data", (chunk) => broker.write(chunk));
    broker.on("data", (chunk) => client.destroyed || client.write(chunk));
  });
  function reset(): () => void {
    const orphans = [...brokers];
    for (const client of clients) client.destroy();
    return () => orphans.forEach((broker) => broker.destroy());
  }
  place.stack.defer(() => {
    server.close();
    for (const socket of [...clients, ...brokers]) socket.destroy();
  });
  url.host = `127.0.0.1:${freePort()}`;
  const open = () => once(server.listen(+url.port, "127.0.0.1"), "listening");
  return { url, open, reset };
}

/** What a receiver has said of waiting for its last connection. */
export const waitsOf = ({ lines }: { lines: string[] }): string[] =>
  lines.filter((line) => line.startsWith("to keep the order"));

/** Letters whose ids are `from`, `from + 1` and so on, in that order. */
export async function addLetters(
  { broker, topic }: Place,
  count: number,
  from = 1,
): Promise<void> {
  await Promise.all(
    range(count).map((n) => `${from + n - 1}`).map((id) =>
      broker.sendCopy(`${topic}.dlq`, { id, body: bytes(id), headers: {} }, "")
    ),
  );
}

export async function orderIn(place: Place): Promise<number[]> {
  return (await place.dlq().list()).map(({ id }) => +id);
}

/** What a status counts before it looks at any letter. */
export async function countsOf(
  { options, topic }: Place,
  delays?: number[],
): Promise<Counts> {
  const rabbit = await Connection.open({ url: options.url! });
  const { signal } = new AbortController();
  const named = { topic, delays, log: memoryLog(), signal };
  return await letterStore(rabbit, named).counts!()
    .finally(() => rabbit.close());
}

export interface Watch {
  /** The ids of the letters. */
  shown: number[];
  lines: string[];
  shows(count: number): Promise<unknown>;
  end(): Promise<void>;
}

export function startWatch(place: Place, via = place.broker): Watch {
  const [stop, log] = [new AbortController(), memoryLog()];
  const shown: number[] = [];
  const done = via.deadLetters({ topic: place.topic, signal: stop.signal, log })
    .watch(({ id }) => shown.push(+id));
  function end(): Promise<void> {
    stop.abort();
    return done;
  }
  place.stack.defer(end);
  const shows = (n: number) => until(`${n} letters`, () => shown.length >= n);
  return { shown, shows, end, lines: log.lines };
}

/** Runs a call on the DLQ in a process that is killed at its `nth` letter. */
export function killedAt(
  place: Place,
  call: "list" | "purge",
  nth: number,
): Promise<number> {
  const code = `
    import { connect } from "./lib/service/rabbitmq/transport.ts";
    const broker = await connect(${JSON.stringify(place.options)});
    let seen = 0;
    const where = () => ++seen === ${nth} && Deno.kill(Deno.pid, "SIGKILL");
    await broker.deadLetters({ topic: "${place.topic}" }).${call}({ where });
    await broker.close();`;
  return place.stack.use(new Script(["eval", code])).exited;
}

/** A PATH that finds the programs that came with our RabbitMQ. */
export async function rabbitMqPath(): Promise<string> {
  const conda = await fromConda(`rabbitmq-server=${RABBITMQ_VERSION}`);
  const programs = conda
    ? [join(conda, "lib", "rabbitmq", "sbin"), join(conda, "bin")]
    : [];
  return [...programs, Deno.env.get("PATH")].join(delimiter);
}

/** Runs rabbitmqctl on a broker of the test's own, and gives what it prints. */
export async function rabbitmqctl(
  { instance: { folder } }: OwnBroker,
  ...args: string[]
): Promise<string> {
  const run = promisify(execFile);
  // The broker has a name server of its own, on a port that it was given.
  const pid = readFileSync(join(folder, "pid"), "utf8").trim();
  const { stdout } = await run("ps", ["eww", "-p", pid]);
  const env = {
    HOME: folder,
    LANG: "C.UTF-8",
    PATH: await rabbitMqPath(),
    ERL_EPMD_PORT: stdout.match(/ERL_EPMD_PORT=(\d+)/)![1],
    RABBITMQ_CONF_ENV_FILE: join(folder, "rabbitmq-env.conf"),
  };
  const all = ["--node", "rabbit@localhost", ...args];
  return (await run("rabbitmqctl", all, { env })).stdout;
}
