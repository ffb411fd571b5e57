// SPDX-License-Identifier: MIT

// Kafka stores every header as bytes, and others may write ours in any type. So
// a caller gets each of ours in one type, while a copy keeps what was stored.

import { asText, clone, countIn, type Envelope } from "./envelope.ts";

const TEXTS = [
  "OriginalTopic",
  "OriginalPartition",
  "OriginalOffset",
  "OriginalTimestamp",
  "OriginalExchange",
  "OriginalRoutingKey",
  "RejectionReason",
  "RejectionTimestamp",
  "RejectionMessage",
  "RejectionError",
  "CutHeaders",
  "HandledAt",
] as const;
const COUNTERS = ["HandledCount", "ReplayCount", "HandlingMs"] as const;

type OurHeaders =
  & { [Name in typeof TEXTS[number]]?: string }
  & { [Name in typeof COUNTERS[number]]?: number };

/** A dead letter. `Header` is the type of the headers that its sender wrote. */
export interface DeadLetter<Header = unknown> extends Envelope {
  headers: OurHeaders & Record<string, Header>;
}

const READERS = new Map<string, (stored: unknown) => string | number>([
  ...TEXTS.map((name) => [name, asText] as const),
  ...COUNTERS.map((name) => [name, countIn] as const),
]);

/** An envelope of the caller's own, so that changing it changes no copy. */
export function forCaller(stored: Envelope): DeadLetter {
  const { headers } = stored;
  const envelope = clone(stored);
  for (const name in headers) {
    const read = READERS.get(name);
    if (!read || headers[name] === undefined) continue;
    envelope.headers[name] = read(headers[name] ?? "");
  }
  return envelope as DeadLetter;
}
