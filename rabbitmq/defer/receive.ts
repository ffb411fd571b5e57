// SPDX-License-Identifier: MIT
import { type Greeting, parseGreeting as parse } from "../../lib/greeting.ts";
import { log } from "../../lib/log.ts";
import { deferMessageOnError, type Message } from "../../lib/pump.ts";
import { rabbitmqAddress, readFlags, run } from "../../lib/script.ts";
import { connect } from "../transport.ts";

const { topic, failures, delays } = readFlags({
  topic: "greeting.defer",
  failures: 2,
  delays: [1000, 2000, 4000],
});

function greet({ body, attempt }: Message<Greeting>): void {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 3 === 0 && attempt <= failures) {
    throw new Error("the service is busy");
  }
  log.info(`handled ${body.greeting}`);
}

// It may work later, so any error sets the message aside for the next delay.
const handler = deferMessageOnError(greet);

await run(async (signal) => {
  await using broker = await connect(rabbitmqAddress());
  await broker.receive({ topic, parse, handler, delays, log, signal });
});
