// SPDX-License-Identifier: MIT
import { greetings } from "../../lib/greeting.ts";
import { log } from "../../lib/log.ts";
import { rabbitmqAddress, run, sendFlags } from "../../lib/script.ts";
import { connect } from "../transport.ts";

const flags = sendFlags("greeting.dont-ack");

await run(async (signal) => {
  await using broker = await connect(rabbitmqAddress());
  for await (const { text, body } of greetings(flags, signal)) {
    const id = await broker.send(flags.topic, { body });
    log.info(`sent ${text} as ${id}`);
  }
});
