// SPDX-License-Identifier: MIT

// The samples' three scripts in one, on the embedded queue: for the demo where
// there is no broker. QUEUE_PART is, say, "defer:receive".

import { connect } from "../../lib/service/embedded/transport.ts";
import { type Greeting, parse } from "../../lib/sample/greeting.ts";
import * as pump from "../../lib/service/pump.ts";
import { log, run } from "../../lib/sample/script.ts";
import { greetings, sendFlags } from "../../lib/sample/send.ts";
import { letterText } from "../../lib/service/text.ts";
import { DELAYS as delays, type Sample } from "./story.ts";

const [sample, role] = Deno.env.get("QUEUE_PART")!.split(":");
const flags = sendFlags("greeting");
const { topic } = flags;

const { wrap, every, failures } = {
  "reject": { wrap: pump.rejectMessageOnError, every: 5, failures: Infinity },
  "defer": { wrap: pump.deferMessageOnError, every: 3, failures: 2 },
  "dont-ack": { wrap: pump.dontAckOnError, every: 5, failures: 2 },
}[sample as Sample];

const handler = wrap(({ body, attempt }: pump.Message<Greeting>): void => {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % every === 0 && attempt <= failures) {
    throw new Error("the handler failed");
  }
  log.info(`handled ${body.greeting}`);
});

await run(async (signal) => {
  await using queue = await connect({ path: Deno.env.get("QUEUE_FILE")! });
  if (role === "receive") {
    await queue.receive({ topic, parse, handler, delays, log, signal });
  } else if (role === "dlq") {
    const dlq = queue.deadLetters({ topic, log, signal });
    await dlq.watch((letter) => log.warn(letterText(letter)));
  } else {
    for await (const { text, body } of greetings(flags, signal)) {
      log.info(`sent ${text} as ${await queue.send(topic, { body })}`);
    }
  }
});
