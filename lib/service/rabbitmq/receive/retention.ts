// SPDX-License-Identifier: MIT

// A DLQ that someone else has declared is used as it is, even if it drops letters.

import type { ChannelModel } from "amqplib";
import type { Log } from "../../report.ts";
import { argumentsOf } from "../client/inspect.ts";
import type { Queue } from "../client/queues.ts";

const EXPIRY = ["x-message-ttl", "x-expires"];
const LENGTH = ["x-max-length", "x-max-length-bytes"];

export async function warnOfExpiry(
  connection: ChannelModel,
  dlq: Queue,
  log: Log,
): Promise<void> {
  const args = await argumentsOf(connection, dlq) ?? {};
  const refusesWhenFull = args["x-overflow"] === "reject-publish";
  const harmful = [...EXPIRY, ...refusesWhenFull ? [] : LENGTH]
    .filter((name) => name in args).map((name) => `${name}=${args[name]}`);
  if (harmful.length === 0) return;
  log.warn(
    `${dlq.name} has ${harmful.join(" and ")}, so RabbitMQ will delete ` +
      "letters that nobody has replayed",
  );
}
