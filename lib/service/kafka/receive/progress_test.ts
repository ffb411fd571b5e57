// SPDX-License-Identifier: MIT

import { assert, assertEquals } from "@std/assert";
import { seeded } from "../../../../compose/harness/fakes.ts";
import { fromMetadata, toMetadata } from "./commits.ts";
import { Progress, type Range } from "./progress.ts";

const topicPartition = { topic: "t", partition: 0 };
const landmark = { offset: 9_007_199_254_740_991, fingerprint: "123456789012" };
const metadataOf = (offset: number, settled: Range[]): string =>
  toMetadata({ ...topicPartition, offset, settled, landmark });
const settledIn = (offset: number, text: string): Range[] =>
  fromMetadata(topicPartition, offset, text).settled;

Deno.test("through any handovers, no record is skipped and none repeats", () => {
  for (let seed = 1; seed <= 200; seed++) {
    const random = seeded(seed);
    // Gaps stand for compacted records and transaction markers.
    const records = Array.from({ length: 80 }, (_, i) => i).filter(() =>
      random() < 0.9
    );
    const unsettled = new Set(records);
    let [offset, metadata] = [0, ""];
    while (unsettled.size > 0) {
      const progress = new Progress(settledIn(offset, metadata));
      const end = offset + 1 + Math.floor(random() * 60);
      const fetched = records.filter((at) => at >= offset && at < end);
      const opened = fetched.filter((at) => progress.open(at));
      assertEquals(
        opened,
        fetched.filter((at) => unsettled.has(at)),
        `seed ${seed}`,
      );
      progress.passTo(end);
      const finished = opened.filter(() => random() < 0.6);
      for (const at of finished.sort(() => random() - 0.5)) {
        progress.settle(at);
        unsettled.delete(at);
      }
      offset = progress.offset;
      metadata = metadataOf(offset, progress.ranges());
      assert(offset <= Math.min(...unsettled), `seed ${seed}`);
    }
  }
});

Deno.test("metadata that doesn't fit forgets only what was settled", () => {
  const progress = new Progress();
  for (let at = 0; at < 10_000; at++) progress.open(at);
  for (let at = 1; at < 10_000; at += 2) progress.settle(at);
  progress.passTo(10_000);
  const text = metadataOf(0, progress.ranges());
  const kept = settledIn(0, text);
  assert(text.length <= 4096 && kept.length > 900);
  assertEquals(kept, progress.ranges().slice(0, kept.length));
});

Deno.test("metadata is read in format 1, and anyone else's is ignored", () => {
  assertEquals(settledIn(10, "settled:1,5,2,3"), [[11, 16], [18, 21]]);
  assertEquals(settledIn(10, "1,5"), []);
});

Deno.test("metadata keeps its landmark, and counts only at its own offset", () => {
  const text = metadataOf(10, [[11, 16]]);
  assertEquals(fromMetadata(topicPartition, 10, text).landmark, landmark);
  assertEquals(fromMetadata(topicPartition, 77, text), {
    ...topicPartition,
    offset: 77,
    settled: [],
  });
});
