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
  LZ4: (bytes) => lz4.decompress(withoutBlockChecksums(bytes)),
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

/** lz4js would take each checksum for data, and give wrong bytes in silence. */
function withoutBlockChecksums(frame: Buffer): Buffer {
  const [BLOCK_CHECKSUMS, CONTENT_SIZE] = [0x10, 0x08];
  if (!(frame[4] & BLOCK_CHECKSUMS)) return frame;
  let at = frame[4] & CONTENT_SIZE ? 15 : 7;
  const parts = [frame.subarray(0, at)];
  for (let size; (size = frame.readUInt32LE(at) & 0x7fffffff); at += size + 8) {
    parts.push(frame.subarray(at, at + 4 + size));
  }
  const plain = Buffer.concat([...parts, frame.subarray(at)]);
  plain[4] &= ~BLOCK_CHECKSUMS;
  return plain;
}
