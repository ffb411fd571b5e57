// SPDX-License-Identifier: MIT
import { connect } from "../../lib/service/rabbitmq/transport.ts";
import { dlqFlags, operate } from "../../lib/sample/dlq.ts";
import { rabbitmqAddress } from "../../lib/sample/rabbitmq.ts";
import { run } from "../../lib/sample/script.ts";

const flags = dlqFlags("rabbitmq", "greeting.dont-ack");
const note = "don't-ack never gives up, so only unreadable messages come here";

// Shows the dead letters until Ctrl-C, or replays or purges them: see --help.
await run(async (signal) => {
  await using broker = await connect(rabbitmqAddress());
  await operate(broker, flags, signal, note);
});
