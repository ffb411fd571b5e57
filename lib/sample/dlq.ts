// SPDX-License-Identifier: MIT

// The flags of a dlq script, and the call that they stand for.

import type { Envelope, Log } from "../service/pump.ts";
import { letterJson, letterText } from "../service/text.ts";
import type { Only, Transport } from "../service/transport/contract.ts";
import { asText } from "../service/envelope.ts";
import { plainLog } from "../service/report.ts";
import { type Flag, UsageError } from "./flags.ts";
import { fail, log, readFlags, stamped } from "./script.ts";

const REASONS = ["DeliveryError", "RetriesExhausted", "Unacceptable"];

export interface DlqFlags {
  topic: string;
  group?: string;
  replay: boolean;
  purge: boolean;
  json: boolean;
  id?: string;
  reason?: string;
}

export const DLQ_FLAGS: Record<keyof DlqFlags, Flag> = {
  topic: ["--topic NAME", "the source topic or queue", anyName],
  group: ["--group NAME", "the consumer group, if it isn't the topic", anyName],
  replay: ["--replay", "send the dead letters back, and exit"],
  purge: ["--purge", "discard the dead letters, and exit"],
  json: ["--json", "print each dead letter as a line of JSON, and exit"],
  id: ["--id ID", "only this message", (id) => id.trim()],
  reason: ["--reason WHY", `only these: ${REASONS.join(", ")}`, knownReason],
};

export function dlqFlags(
  broker: "kafka" | "rabbitmq",
  topic: string,
): DlqFlags {
  const flags = readFlags<DlqFlags>({
    topic,
    ...broker === "kafka" && { group: undefined },
    ...{ replay: false, purge: false, json: false },
    ...{ id: undefined, reason: undefined },
  }, DLQ_FLAGS);
  const calls = [flags.replay, flags.purge, flags.json].filter(Boolean).length;
  if (calls > 1) fail(new UsageError("choose --replay or --purge or --json"));
  if (calls === 0 && flags.id !== undefined) {
    fail(new UsageError("--id goes with --replay, --purge or --json"));
  }
  return flags;
}

/** Replays, purges or lists if a flag says so. Otherwise it watches. */
export async function operate(
  broker: Transport<{ topic: string; group?: string }>,
  { topic, group, replay, purge, json, id, reason }: DlqFlags,
  signal: AbortSignal,
  note?: string,
): Promise<unknown> {
  const where = ({ headers }: Envelope): boolean =>
    !reason || asText(headers.RejectionReason) === reason;
  const only: [Only] | [] = id !== undefined
    ? [reason ? { id, where } : { id }]
    : reason
    ? [{ where }]
    : [];
  const running = { log: json ? aside : log, signal };
  const dlq = broker.deadLetters({ topic, group, ...running });
  if (replay) return await dlq.replay(...only);
  if (purge) return await dlq.purge(...only);
  if (json) {
    const letters = await dlq.list(...only);
    return letters.forEach((letter) => console.log("%s", letterJson(letter)));
  }
  if (note) log.info(note);
  await dlq.watch((letter) => where(letter) && log.warn(letterText(letter)));
}

const toStderr = (line: string): void => console.error(stamped(line));
const aside: Log = plainLog({
  info: toStderr,
  warn: toStderr,
  error: toStderr,
});

/** A service's queue may have any name, and the broker is the judge. */
function anyName(text: string): string {
  if (/^[^-]/.test(text.trim())) return text.trim();
  throw new Error("a name");
}

function knownReason(text: string): string {
  const wanted = text.trim().toLowerCase();
  const reason = REASONS.find((known) => known.toLowerCase() === wanted);
  if (reason) return reason;
  throw new Error(`one of ${REASONS.join(", ")}`);
}
