// SPDX-License-Identifier: MIT

import { Buffer } from "node:buffer";
import { gzipSync } from "node:zlib";
import { assertEquals, assertRejects } from "@std/assert";
import Message from "kafkajs/src/protocol/message/index.js";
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

Deno.test("kafka: a bad batch is named once the good ones before it are read", async () => {
  const [good, bad] = [await batch(0, ["a"]), await batch(1, ["b"])];
  for (
    const [count, why] of [[2, "it is corrupt"], [
      2e6,
      "it has more than",
    ]] as const
  ) {
    bad.writeInt32BE(count, 57);
    assertEquals(await read(good, bad), ["0 1000 a"]);
    await assertRejects(() => read(bad), Error, `offset 1 of here: ${why}`);
  }
});

function old(version: number, offset: number, fields: object): Buffer {
  const { buffer } = Message({ version })({
    timestamp: 5,
    key: null,
    ...fields,
  });
  const head = Buffer.alloc(12);
  head.writeBigInt64BE(BigInt(offset));
  head.writeInt32BE(buffer.length, 8);
  return Buffer.concat([head, buffer]);
}

Deno.test("kafka: formats 0 and 1 are read, plain and compressed", async () => {
  const inner = [old(1, 0, { value: "b" }), old(1, 1, { value: "c" })];
  const value = gzipSync(Buffer.concat(inner));
  assertEquals(
    await read(old(0, 7, { value: "a" }), old(1, 9, { value, compression: 1 })),
    ["7 -1 a", "8 5 b", "9 5 c"],
  );
});
