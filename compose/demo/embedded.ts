// SPDX-License-Identifier: MIT

// The samples' three scripts in one, on the embedded queue: for the demo where
// there is no broker. QUEUE_PART is, say, "defer:receive".

import { connect } from "../../lib/service/embedded/transport.ts";
import * as pump from "../../lib/service/public.ts";
import * as script from "../../lib/script.ts";
import { letterText } from "../../lib/service/text.ts";
import { DELAYS as delays, type Sample } from "./story.ts";

const [sample, role] = Deno.env.get("QUEUE_PART")!.split(":");
const { log, parse } = script;
const flags = script.readFlags({
  topic: "greeting",
  count: Infinity,
  interval: 500,
});
const { topic } = flags;

const { wrap, every, failures } = {
  "reject": { wrap: pump.rejectMessageOnError, every: 5, failures: Infinity },
  "defer": { wrap: pump.deferMessageOnError, every: 3, failures: 2 },
  "dont-ack": { wrap: pump.dontAckOnError, every: 5, failures: 2 },
}[sample as Sample];

const handler = wrap(
  ({ body, attempt }: pump.Message<script.Greeting>): void => {
    log.info(`received ${body.greeting} (attempt ${attempt})`);
    if (body.number % every === 0 && attempt <= failures) {
      throw new Error("the handler failed");
    }
    log.info(`handled ${body.greeting}`);
  },
);

const stop = new AbortController();
const done = play(stop.signal);
script.onCtrlC(() => {
  stop.abort();
  return done;
});
await done;

async function play(signal: AbortSignal): Promise<void> {
  await using queue = await connect({ path: Deno.env.get("QUEUE_FILE")! });
  if (role === "receive") {
    await queue.receive({ topic, parse, handler, delays, log, signal });
  } else if (role === "dlq") {
    const dlq = queue.deadLetters({ topic, log, signal });
    await dlq.watch((letter) => log.warn(letterText(letter)));
  } else {
    for await (const { id, text, body } of script.greetings(flags)) {
      await queue.send(topic, { id, body });
      log.info(`sent ${text} as ${id}`);
    }
  }
}
