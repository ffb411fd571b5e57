// SPDX-License-Identifier: MIT
import { log } from "../../lib/log.ts";
import { dlqFlags, rabbitmqAddress, run } from "../../lib/script.ts";
import { letterText } from "../../lib/text.ts";
import { connect } from "../transport.ts";

const { topic, replay, purge, id } = dlqFlags("greeting.dont-ack");

await run(async (signal) => {
  await using broker = await connect(rabbitmqAddress());
  const dlq = broker.deadLetters({ topic, log, signal });
  if (replay) await dlq.replay({ id });
  else if (purge) await dlq.purge({ id });
  else {
    log.info("don't-ack never gives up, so only unreadable messages come here");
    await dlq.watch((letter) => log.warn(letterText(letter)));
  }
});
