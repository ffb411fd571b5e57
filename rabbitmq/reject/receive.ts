// SPDX-License-Identifier: MIT
import { type Greeting, parseGreeting as parse } from "../../lib/greeting.ts";
import { log } from "../../lib/log.ts";
import { type Message, rejectMessageOnError } from "../../lib/pump.ts";
import { rabbitmqAddress, readFlags, run } from "../../lib/script.ts";
import { connect } from "../transport.ts";

const { topic, fixed } = readFlags({ topic: "greeting.reject", fixed: false });

function greet({ body, attempt }: Message<Greeting>): void {
  log.info(`received ${body.greeting} (attempt ${attempt})`);
  if (body.number % 5 === 0 && !fixed) {
    throw new Error("multiples of 5 hit a bug");
  }
  log.info(`handled ${body.greeting}`);
}

// Trying again won't help, so any error sends the message to the DLQ.
const handler = rejectMessageOnError(greet);

await run(async (signal) => {
  await using broker = await connect(rabbitmqAddress());
  await broker.receive({ topic, parse, handler, log, signal });
});
