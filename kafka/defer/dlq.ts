// SPDX-License-Identifier: MIT
import { connect } from "../../lib/service/kafka/transport.ts";
import { dlqFlags, operate } from "../../lib/sample/dlq.ts";
import { kafkaAddress } from "../../lib/sample/kafka.ts";
import { run } from "../../lib/sample/script.ts";

const flags = dlqFlags("kafka", "greeting.defer");

// Shows the dead letters until Ctrl-C, or replays or purges them: see --help.
await run(async (signal) => {
  await using broker = await connect(kafkaAddress());
  await operate(broker, flags, signal);
});
