// SPDX-License-Identifier: MIT

// A receiver to be killed. Each body says what its handler is to do:
// {"n":7,"fate":"defer","failures":2} is deferred on its first two attempts.

import { existsSync, writeFileSync } from "node:fs";
import { cpuUsage } from "node:process";
import * as pump from "../../lib/service/public.ts";
import { log } from "../../lib/script.ts";
import { run } from "../../lib/service/command/run.ts";
import type { Subscription } from "../../lib/service/transport/contract.ts";
import { sleep } from "../../lib/service/transport/session.ts";
import { asText } from "../../lib/service/envelope.ts";
import { connectTo, type Kind, type Options } from "./connect.ts";
import { text } from "./fakes.ts";

export interface Plan
  extends
    Pick<Subscription<Job>, "topic" | "delays" | "pause" | "concurrency"> {
  transport: Kind;
  options: Options;
  /** A folder, in which an unwrapped error notes that it has been thrown. */
  markers?: string;
}

interface Job {
  n: number;
  fate: string;
  failures?: number;
  takes?: number;
}

const { transport, options, markers, ...subscription }: Plan = JSON.parse(
  Deno.args[0],
);

const WRAPPERS: Record<string, pump.Wrapper> = {
  reject: pump.rejectMessageOnError,
  defer: pump.deferMessageOnError,
  dontAck: pump.dontAckOnError,
  drop: pump.ackOnError,
};

async function work(message: pump.Message<Job>): Promise<void> {
  const { n, fate, failures = 0, takes } = message.body;
  log.info(`received ${n} ${fate} attempt ${message.attempt}`);
  if (takes) await sleep(takes);
  if (fate === "deadly") {
    const { deliveries } = message.envelope;
    if (deliveries! <= failures) Deno.kill(Deno.pid, "SIGKILL");
    throw new pump.RejectMessageAction(`delivered ${deliveries} times`);
  }
  if (fate === "unwrapped" && markers && !existsSync(`${markers}/${n}`)) {
    writeFileSync(`${markers}/${n}`, ""); // Only once, or nothing would pass it.
    throw new Error("nobody caught this");
  }
  if (fate in WRAPPERS && message.attempt <= failures) {
    await WRAPPERS[fate](() => Promise.reject(new Error(`n=${n}`)))(message);
  }
  log.info(`handled ${n}`);
}

const busy = new Set<string>();

async function handler(message: pump.Message<Job>): Promise<void> {
  const key = asText(message.envelope.key ?? crypto.randomUUID());
  if (busy.has(key)) log.error(`two handlers have the key ${key}`);
  busy.add(key);
  await work(message).finally(() => busy.delete(key));
}

Deno.addSignalListener("SIGUSR2", () => {
  const { user, system } = cpuUsage();
  log.info(`cpu ${user + system}`);
});

await run(async (signal) => {
  await using broker = await connectTo(transport, options);
  const parse = (body: Uint8Array): Job => JSON.parse(text(body));
  await broker.receive({ ...subscription, parse, handler, log, signal });
});
