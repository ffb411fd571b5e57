// SPDX-License-Identifier: MIT

// Importing this lets kafkajs read Snappy, LZ4 and ZSTD batches. A codec that
// is registered already is left alone.

import { Buffer } from "node:buffer";
import { decompress as unzstd } from "fzstd";
import kafkajs from "kafkajs";
import lz4 from "lz4js";
import snappy from "snappyjs";

const { CompressionCodecs, CompressionTypes } = kafkajs;

const DECODERS: Record<string, (bytes: Buffer) => Uint8Array> = {
  Snappy: unsnappy,
  LZ4: unlz4,
  ZSTD: (bytes) => unzstd(bytes),
};

for (const [name, decode] of Object.entries(DECODERS)) {
  const type = CompressionTypes[name as "Snappy" | "LZ4" | "ZSTD"];
  try {
    CompressionCodecs[type](); // kafkajs's own stand-in throws.
  } catch (missing) {
    CompressionCodecs[type] = () => ({
      compress: () => Promise.reject(missing),
      decompress: (bytes: Buffer) =>
        Promise.resolve(Buffer.from(decode(bytes))),
    });
  }
}

const JAVA_MAGIC = Buffer.from("\x82SNAPPY\0", "latin1");

/** librdkafka writes one block. Java writes a header, then sized blocks. */
function unsnappy(bytes: Buffer): Uint8Array {
  if (!JAVA_MAGIC.equals(bytes.subarray(0, 8))) return snappy.uncompress(bytes);
  const blocks: Uint8Array[] = [];
  for (let at = 16; at < bytes.length;) {
    const end = at + 4 + bytes.readUInt32BE(at);
    blocks.push(snappy.uncompress(bytes.subarray(at + 4, end)));
    at = end;
  }
  return Buffer.concat(blocks);
}

function unlz4(bytes: Buffer): Uint8Array {
  const BLOCK_CHECKSUMS = 0x10;
  if (!(bytes[4] & BLOCK_CHECKSUMS)) return lz4.decompress(bytes);
  // lz4js would take each checksum for data, and give wrong bytes in silence.
  throw new TypeError(
    "a batch is LZ4 with block checksums: register a codec that reads those",
  );
}
