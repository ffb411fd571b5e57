// SPDX-License-Identifier: MIT

// Each handled greeting leaves a copy on "greetings.audit". A rejected one
// doesn't.

import { connect } from "../../embedded/transport.ts";
import { type Greeting, log, parse } from "../../../script.ts";
import { type Message, rejectMessageOnError } from "../../public.ts";
import { sleep } from "../../transport/session.ts";
import { audit } from "../audit.ts";

const topic = "greetings";
await using queue = await connect({ path: ":memory:" });

async function greet({ body }: Message<Greeting>): Promise<void> {
  log.info(`received ${body.greeting}`);
  if (body.number === 1) throw new Error("a bug");
  await sleep(100);
}

const handler = rejectMessageOnError(audit(greet, { sender: queue }));

await queue.send(topic, { body: '{"number":1,"greeting":"Hello #1"}' });
await queue.send(topic, { body: '{"number":2,"greeting":"Hello #2"}' });

const done = new AbortController();
const { signal } = done;

function show({ body, envelope }: Message<Greeting>): void {
  const { HandledAt, HandlingMs } = envelope.headers;
  log.info(`audited ${body.greeting} at ${HandledAt}, took ${HandlingMs} ms`);
  done.abort();
}

await Promise.all([
  queue.receive({ topic, parse, handler, log, signal }),
  queue.receive({ topic: `${topic}.audit`, parse, handler: show, log, signal }),
]);
