// SPDX-License-Identifier: MIT
import { greetings } from "../../lib/greeting.ts";
import { log } from "../../lib/log.ts";
import { kafkaAddress, run, sendFlags } from "../../lib/script.ts";
import { connect } from "../transport.ts";

const flags = sendFlags("greeting.defer");

await run(async (signal) => {
  await using broker = await connect(kafkaAddress());
  for await (const { text, body } of greetings(flags, signal)) {
    // One key means one partition, so the greetings stay in order.
    const id = await broker.send(flags.topic, { body, key: "greetings" });
    log.info(`sent ${text} as ${id}`);
  }
});
