// SPDX-License-Identifier: MIT

// A DLQ that someone else made, or that a host limits, may expire its letters.

import type { Log } from "../../report.ts";
import type { Connection } from "../client/connection.ts";
import { entriesOf } from "../client/provision.ts";

export async function warnIfLettersExpire(
  kafka: Connection,
  dlq: string,
  log: Log,
): Promise<void> {
  const entries = await kafka.admin((admin) => entriesOf(admin, dlq));
  const limits = ["retention.ms", "retention.bytes"]
    .filter((name) => Number(entries.get(name)?.configValue) >= 0)
    .map((name) => `${name}=${entries.get(name)!.configValue}`);
  if (limits.length === 0) return;
  log.warn(
    `letters in ${dlq} will expire, for it has ${limits.join(" and ")}: ` +
      "to keep them, set that to -1 with kafka-configs",
  );
}
