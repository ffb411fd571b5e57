// SPDX-License-Identifier: MIT
import { type Greeting, parseGreeting as parse } from "../../lib/greeting.ts";
import { log } from "../../lib/log.ts";
import { dontAckOnError, type Message } from "../../lib/pump.ts";
import { rabbitmqAddress, readFlags, run } from "../../lib/script.ts";
import { connect } from "../transport.ts";

const { topic, failures } = readFlags({
  topic: "greeting.dont-ack",
  failures: 2,
});

function greet({ body, attempt }: Message<Greeting>): void {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 5 === 0 && attempt <= failures) {
    throw new Error("the database is down");
  }
  log.info(`handled ${body.greeting}`);
}

// Nothing may overtake it, so any error leaves the message on the broker.
const handler = dontAckOnError(greet);

await run(async (signal) => {
  await using broker = await connect(rabbitmqAddress());
  await broker.receive({ topic, parse, handler, log, signal });
});
