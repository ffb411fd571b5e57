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
  /** Sees, and may change, what the broker sends. */
  onReply: (chunk: Buffer, client: Socket) => void;
  reset(): void;
}

/** A proxy in front of the place's broker. */
export async function startProxy(place: Place): Promise<Proxy> {
  const target = new URL(place.options.url as string);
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

/** Runs rabbitmqctl on a broker of the test's own. */
export async function rabbitmqctl(
  { instance: { folder } }: OwnBroker,
  ...args: string[]
): Promise<void> {
  const run = promisify(execFile);
  // The broker has a name server of its own, on a port that it was given.
  const pid = readFileSync(join(folder, "pid"), "utf8").trim();
  const { stdout } = await run("ps", ["eww", "-p", pid]);
  const conda = await fromConda(`rabbitmq-server=${RABBITMQ_VERSION}`);
  const programs = conda
    ? [join(conda, "lib", "rabbitmq", "sbin"), join(conda, "bin")]
    : [];
  const env = {
    HOME: folder,
    LANG: "C.UTF-8",
    PATH: [...programs, Deno.env.get("PATH")].join(delimiter),
    ERL_EPMD_PORT: stdout.match(/ERL_EPMD_PORT=(\d+)/)![1],
    RABBITMQ_CONF_ENV_FILE: join(folder, "rabbitmq-env.conf"),
  };
  await run("rabbitmqctl", ["--node", "rabbit@localhost", ...args], { env });
}
