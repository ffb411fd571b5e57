// SPDX-License-Identifier: MIT

// Carries out a request. Each verb is one call of the library's.

import { stderr, stdout } from "node:process";
import type { Writable } from "node:stream";
import { plainText } from "../report.ts";
import { letterJson, letterText } from "../text.ts";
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

  const broker = await connectFor(request);
  try {
    const name = { topic, group, delays };
    const dlq = broker.deadLetters({ ...name, log, signal, onProgress });
    if (verb === "status") {
      const status = await dlq.status(...only);
      print(json ? plainText(JSON.stringify(status)) : statusText(status));
    } else if (verb === "list") {
      const letters = await dlq.list(...only);
      for (const each of letters) print((json ? letterJson : letterText)(each));
      if (!json) log.info(`listed ${letters.length}`);
    } else if (verb === "watch") {
      await dlq.watch((letter) => log.warn(letterText(letter)), ...only);
    } else if (body) await dlq.replay({ ...only[0], body });
    else await dlq[verb](...only);
  } finally {
    progress.clear();
    await broker.close();
  }
}
