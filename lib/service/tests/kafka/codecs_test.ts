// SPDX-License-Identifier: MIT

import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import zlib, { gzipSync, zstdCompressSync } from "node:zlib";
import { assert, assertEquals, assertRejects } from "@std/assert";
import kafkajs from "kafkajs";
import lz4 from "lz4js";
import snappy from "snappyjs";
import { decompress, MAX_BATCH_BYTES } from "../../kafka/client/codecs.ts";

const { GZIP, Snappy, LZ4, ZSTD } = kafkajs.CompressionTypes;
const hex = (text: string): Buffer => Buffer.from(text, "hex");
const MIB = Buffer.alloc(2 ** 20);

function sized(block: Uint8Array): Buffer {
  const head = Buffer.alloc(4);
  head.writeUInt32BE(block.length);
  return Buffer.concat([head, block]);
}

/** Each makes what expands to this many MiB. */
const PACKERS: [string, number, (mib: number) => Uint8Array][] = [
  ["gzip", GZIP, (mib) => gzipSync(Buffer.alloc(mib * 2 ** 20))],
  ["Snappy", Snappy, (mib) => snappy.compress(Buffer.alloc(mib * 2 ** 20))],
  ["Java's Snappy", Snappy, (mib) =>
    Buffer.concat([
      hex("82534e41505059000000000100000001"),
      ...Array(mib).fill(sized(snappy.compress(MIB))),
    ])],
  ["LZ4", LZ4, (mib) => lz4.compress(Buffer.alloc(mib * 2 ** 20))],
  ["ZSTD", ZSTD, (mib) => zstdCompressSync(Buffer.alloc(mib * 2 ** 20))],
  [
    "ZSTD frames",
    ZSTD,
    (mib) => Buffer.concat(Array(mib).fill(zstdCompressSync(MIB))),
  ],
];

for (const [name, type, pack] of PACKERS) {
  Deno.test(`kafka: ${name} expands up to the limit, and no further`, async () => {
    const expand = (mib: number) => decompress(type, Buffer.from(pack(mib)));
    assertEquals((await expand(64)).length, MAX_BATCH_BYTES);
    await assertRejects(() => expand(65), Error, "more than 64 MiB");
  });
}

Deno.test("kafka: ZSTD is read, up to the limit, where node:zlib lacks it", async () => {
  const { constants } = zlib;
  const expand = (bytes: Buffer) =>
    decompress(ZSTD, bytes, { unzipSync: Object(zlib).unzipSync });
  // As Java writes it: a large window, and no size.
  async function streamed(plain: Buffer): Promise<Buffer> {
    const params = { [constants.ZSTD_c_contentSizeFlag]: 0 };
    const packer = zlib.createZstdCompress({ params });
    packer.write(plain);
    return Buffer.concat(await Array.fromAsync(packer.end()));
  }

  for (const size of [1, 300, 60_000, 400_000]) {
    const half = randomBytes(size);
    const plain = Buffer.concat([half, half]); // It refers a long way back.
    for (const packed of [await streamed(plain), zstdCompressSync(plain)]) {
      assert(plain.equals(await expand(packed)));
    }
  }
  const bomb = await streamed(Buffer.alloc(MAX_BATCH_BYTES + 1));
  await assertRejects(() => expand(bomb), Error, "than 64 MiB");
});

// What `lz4 -BX -B4` makes of 65,538 bytes: one packed block and one plain.
const LZ4_BLOCKS =
  `0d0100003f6162630300${"ff".repeat(256)}e55063616263610fc3494e` +
  "020000806263fcf9cb82000000001a43663b";

Deno.test("kafka: LZ4 with block checksums is read, with or without its size", async () => {
  for (const head of ["04224d187440bd", "04224d187c40020001000000000011"]) {
    const read = await decompress(LZ4, hex(head + LZ4_BLOCKS));
    assert(`${read}` === "abc".repeat(21_846));
  }
});
