// SPDX-License-Identifier: MIT

// Carries out a request. Each verb is one call of the library's.

import { stderr, stdout } from "node:process";
import type { Writable } from "node:stream";
import { plainText } from "../report.ts";
import { letterJson, letterText } from "../text.ts";
import { type Counts, dlqOf } from "../transport/contract.ts";
import { connectFor, contentsOf } from "./connect.ts";
import { ProgressLine } from "./progress.ts";
import { onlyOf, type Request } from "./request.ts";
import { logTo } from "./run.ts";
import { statusText } from "./status-text.ts";

export async function carryOut(
  request: Request,
  signal: AbortSignal,
): Promise<void> {
  const { verb, topic, group, delays, json } = request;
  const only = onlyOf(request);
  const body = request.body && await contentsOf("--body", request.body);

  const progress = new ProgressLine();
  function print(line: string, to: Writable = stdout): void {
    progress.clear();
    to.write(`${line}\n`);
  }
  // A report has the standard output to itself, so that it can be piped.
  const reports = verb === "status" || verb === "list";
  const log = logTo((line) => print(line, reports ? stderr : stdout));
  const onProgress = verb === "watch" ? undefined : progress.update;

  const names = { ...request, dlq: dlqOf(group ?? topic) };
  function printStatus(status: Counts): void {
    print(json ? plainText(JSON.stringify(status)) : statusText(status, names));
  }
  let counts: Counts | undefined;
  const onCounts = (given: Counts): void => {
    counts = given;
  };

  const broker = await connectFor(request);
  try {
    const name = { topic, group, delays };
    const listeners = { log, onProgress, onCounts };
    const dlq = broker.deadLetters({ ...name, signal, ...listeners });
    if (verb === "status") {
      const status = await dlq.status(...only).catch((error) => {
        // RabbitMQ can count where it won't let us look, as in an alarm.
        if (counts && request.broker === "rabbitmq") printStatus(counts);
        throw error;
      });
      printStatus(status);
    } else if (verb === "list") {
      const letters = await dlq.list(...only);
      for (const each of letters) print((json ? letterJson : letterText)(each));
      if (!json) log.info(`listed ${letters.length} from ${names.dlq}`);
    } else if (verb === "watch") {
      await dlq.watch((letter) => log.warn(letterText(letter)), ...only);
    } else if (body) await dlq.replay({ ...only[0], body });
    else await dlq[verb](...only);
    // A program gets nothing but JSON, even if it reads both streams.
    if (json && stderr.isTTY) log.info(`looked at ${names.dlq}`);
  } finally {
    progress.clear();
    await broker.close();
  }
}
