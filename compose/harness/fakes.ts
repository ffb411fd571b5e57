// SPDX-License-Identifier: MIT

// Stand-ins for the tests.

import { createHash } from "node:crypto";
import type { Log } from "../../lib/service/report.ts";
import type { Message } from "../../lib/service/actions.ts";

export const bytes = (text: string): Uint8Array =>
  new TextEncoder().encode(text);
export const text = (body: Uint8Array): string =>
  new TextDecoder().decode(body);

export function memoryLog(): Log & { lines: string[] } {
  const lines: string[] = [];
  const keep = (line: string): unknown => lines.push(line);
  return { lines, info: keep, warn: keep, error: keep };
}

export function message(body: string, id: string = body): Message<string> {
  const envelope = { id, body: bytes(body), headers: {} };
  const { signal } = new AbortController();
  return { id, topic: "t", body, attempt: 1, deferrals: 0, envelope, signal };
}

/** Numbers from 0 up to 1, the same for the same seed. */
export function seeded(seed: number): () => number {
  let calls = 0;
  return () =>
    createHash("sha256").update(`${seed} ${calls++}`).digest().readUInt32BE() /
    2 ** 32;
}
