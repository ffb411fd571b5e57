// SPDX-License-Identifier: MIT

import { Buffer } from "node:buffer";
import { assert, assertEquals } from "@std/assert";
import Encoder from "kafkajs/src/protocol/encoder.js";
import encodeRecord from "kafkajs/src/protocol/recordBatch/record/v0/index.js";

const SIZES = [0, 1, 63, 64, 65, 127, 128, 511, 512, 8191, 8192, 70_000];
const NUMBERS = [...SIZES, -1, -64, -65, 2 ** 28, 2 ** 31 - 1, -(2 ** 31)];

function written(): string[] {
  const numbers = new Encoder();
  for (const n of NUMBERS) numbers.writeVarInt(n).writeUVarInt(n).writeInt64(n);
  const records = SIZES.map((size) =>
    encodeRecord({
      offsetDelta: size,
      key: size % 2 ? null : "é".repeat(size),
      value: Buffer.alloc(size, "body"),
      headers: { Text: "€".repeat(size), Twice: [Buffer.alloc(size, 1), ""] },
    })
  );
  const all = new Encoder().writeString("topic").writeArray(records);
  return [numbers, ...records, all].map(({ buffer }) => buffer.toString("hex"));
}

Deno.test("kafkajs writes the same bytes with our encoder as with its own", async () => {
  const [before, { writeUVarInt }] = [written(), Encoder.prototype];
  await import("./encoder.ts");
  assert(Encoder.prototype.writeUVarInt !== writeUVarInt);
  assertEquals(written(), before);
});
