// SPDX-License-Identifier: MIT

// The whole ladder: immediate retries, then delayed retries, then the DLQ.

import { connect } from "../../embedded/transport.ts";
import { type Greeting, log, parse } from "../../../script.ts";
import { deferMessageOnError, type Message } from "../../public.ts";
import { letterText } from "../../text.ts";
import { retry } from "../retry.ts";

const topic = "greetings";
await using queue = await connect({ path: ":memory:" });

let calls = 0;
function greet({ body, attempt }: Message<Greeting>): void {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number === 1 && ++calls < 2) throw new Error("a passing deadlock");
  if (body.number === 2) throw new Error("a lasting fault");
  log.info(`handled ${body.greeting}`);
}

const handler = deferMessageOnError(retry(greet, { attempts: 2 }));

await queue.send(topic, { body: '{"number":1,"greeting":"Hello #1"}' });
await queue.send(topic, { body: '{"number":2,"greeting":"Hello #2"}' });

const done = new AbortController();
const { signal } = done;
await Promise.all([
  queue.receive({ topic, parse, handler, delays: [200, 400], log, signal }),
  queue.deadLetters({ topic, log, signal }).watch((letter) => {
    log.warn(letterText(letter));
    done.abort();
  }),
]);
