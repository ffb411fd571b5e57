// SPDX-License-Identifier: MIT

// A receiver to be killed. Each body says what its handler is to do:
// {"n":7,"fate":"defer","failures":2} is deferred on its first two attempts.

import { existsSync, writeFileSync } from "node:fs";
import { cpuUsage } from "node:process";
import { text } from "../../lib/fakes.ts";
import { log } from "../../lib/log.ts";
import * as pump from "../../lib/pump.ts";
import { run } from "../../lib/script.ts";
import { sleep } from "../../lib/wait.ts";
import { connectTo } from "./connect.js";

const { transport, options, markers, ...subscription } = JSON.parse(
  Deno.args[0],
);

const WRAPPERS = {
  reject: pump.rejectMessageOnError,
  defer: pump.deferMessageOnError,
  dontAck: pump.dontAckOnError,
  drop: pump.ackOnError,
};

async function handler(message) {
  const { n, fate, failures = 0, takes } = message.body;
  log.info(`received ${n} ${fate} attempt ${message.attempt}`);
  if (takes) await sleep(takes);
  if (fate === "unwrapped" && markers && !existsSync(`${markers}/${n}`)) {
    writeFileSync(`${markers}/${n}`, ""); // Only once, or nothing would pass it.
    throw new Error("nobody caught this");
  }
  if (fate in WRAPPERS && message.attempt <= failures) {
    await WRAPPERS[fate](() => Promise.reject(new Error(`n=${n}`)))(message);
  }
  log.info(`handled ${n}`);
}

Deno.addSignalListener("SIGUSR2", () => {
  const { user, system } = cpuUsage();
  log.info(`cpu ${user + system}`);
});

await run(async (signal) => {
  await using broker = await connectTo(transport, options);
  const parse = (body) => JSON.parse(text(body));
  await broker.receive({ ...subscription, parse, handler, log, signal });
});
