// SPDX-License-Identifier: MIT

import { Buffer } from "node:buffer";
import { assertEquals, assertRejects } from "@std/assert";
import Message from "kafkajs/src/protocol/message/index.js";
import crc32C from "kafkajs/src/protocol/recordBatch/crc32C/index.js";
import Record from "kafkajs/src/protocol/recordBatch/record/v0/index.js";
import Batches from "kafkajs/src/protocol/recordBatch/v0/index.js";
import { BatchReader } from "../../kafka/client/batches.ts";

async function batch(
  firstOffset: number,
  values: string[],
  more = {},
): Promise<Buffer> {
  const records = values.map((value, offsetDelta) =>
    Record({ key: null, value, offsetDelta, timestampDelta: -offsetDelta })
  );
  const lastOffsetDelta = values.length - 1;
  const fields = {
    firstOffset,
    firstTimestamp: 1000,
    lastOffsetDelta,
    records,
  };
  return (await Batches.RecordBatch({ ...fields, ...more })).buffer;
}

async function read(...parts: Buffer[]): Promise<string[]> {
  const records = await new BatchReader().read(Buffer.concat(parts), "here");
  return records.map((r) =>
    r.isGap
      ? `${r.offset} gap`
      : `${r.offset} ${r.timestamp} ${r.contents().value}`
  );
}

Deno.test("kafka: a gap ends each batch whose last records were compacted away", async () => {
  const thinned = await batch(2 ** 40, ["a", "b"], { lastOffsetDelta: 4 });
  const emptied = await batch(2 ** 40 + 5, [], { lastOffsetDelta: 2 });
  assertEquals(await read(thinned, emptied), [
    `${2 ** 40} 1000 a`,
    `${2 ** 40 + 1} 999 b`,
    `${2 ** 40 + 4} gap`,
    `${2 ** 40 + 7} gap`,
  ]);
});

Deno.test("kafka: a batch that a fetch cuts off, anywhere, is left for the next", async () => {
  const [whole, next] = [await batch(0, ["a"]), await batch(1, ["b"])];
  for (let length = 0; length < next.length; length++) {
    assertEquals(await read(whole, next.subarray(0, length)), ["0 1000 a"]);
  }
});

Deno.test("kafka: a fetch expands only so much at once", async () => {
  const large = ["x".repeat(3_000_000)];
  const parts = [0, 1, 2].map((n) => batch(n, large, { compression: 1 }));
  assertEquals((await read(...await Promise.all(parts))).length, 2);
});

/** Gives an edited batch the checksum that a producer would have given it. */
function resealed(bytes: Buffer): Buffer {
  bytes.writeUInt32BE(crc32C(bytes.subarray(21)), 17);
  return bytes;
}

Deno.test("kafka: a bad batch is named once the good ones before it are read", async () => {
  const [good, bad] = [await batch(0, ["a"]), await batch(1, ["b"])];
  const reasons = { 2: "it is corrupt", 2e6: "it has more than" };
  for (const [count, why] of Object.entries(reasons)) {
    bad.writeInt32BE(+count, 57);
    resealed(bad);
    assertEquals(await read(good, bad), ["0 1000 a"]);
    await assertRejects(() => read(bad), Error, `offset 1 of here: ${why}`);
  }
});

Deno.test("kafka: any flipped bit under a batch's checksum is found", async () => {
  for (const compression of [0, 1]) {
    const bytes = await batch(0, ["amount=100"], { compression });
    for (let bit = 17 * 8; bit < bytes.length * 8; bit++) {
      const flipped = Buffer.from(bytes);
      flipped[bit >> 3] ^= 1 << bit % 8;
      await assertRejects(() => read(flipped), Error, "checksum is wrong");
    }
  }
});

Deno.test("kafka: a message in format 0 or 1 is refused by name", async () => {
  for (const version of [0, 1]) {
    const { buffer } = Message({ version })({ key: null, value: "a" });
    const head = Buffer.alloc(12);
    head.writeInt32BE(buffer.length, 8);
    await assertRejects(() => read(head, buffer), Error, "before Kafka 0.11");
  }
});
