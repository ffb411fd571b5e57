// SPDX-License-Identifier: MIT

import { assert, assertEquals } from "@std/assert";
import { fromMetadata, toMetadata } from "./commits.ts";
import type { Range } from "./progress.ts";

const at = { topic: "t", partition: 0 };
const checkpoint = { offset: 2 ** 53 - 1, fingerprint: "123456789012" };
const metadataOf = (offset: number, settled: Range[]) =>
  toMetadata({ ...at, offset, settled, checkpoint });
const settledIn = (offset: number, text: string) =>
  fromMetadata(at, offset, text).settled;

Deno.test("metadata that doesn't fit forgets only what was settled", () => {
  const all = Array.from(
    { length: 5000 },
    (_, i): Range => [2 * i + 1, 2 * i + 2],
  );
  const text = metadataOf(0, all);
  const kept = settledIn(0, text);
  assert(text.length <= 4096 && kept.length > 900);
  assertEquals(kept, all.slice(0, kept.length));
});

Deno.test("stored metadata is read, and anyone else's is ignored", () => {
  assertEquals(settledIn(10, "settled:1,5,2,3"), [[11, 16], [18, 21]]);
  assertEquals(fromMetadata(at, 500, "settled:1,9;at:500/509/4fe1c09a77d2"), {
    ...at,
    offset: 500,
    settled: [[501, 510]],
    checkpoint: { offset: 509, fingerprint: "4fe1c09a77d2" },
  });
  assertEquals(settledIn(10, "1,5"), []);
});

Deno.test("metadata keeps its checkpoint, and counts only at its own offset", () => {
  const text = metadataOf(10, [[11, 16]]);
  assertEquals(fromMetadata(at, 10, text).checkpoint, checkpoint);
  assertEquals(fromMetadata(at, 77, text), { ...at, offset: 77, settled: [] });
});
