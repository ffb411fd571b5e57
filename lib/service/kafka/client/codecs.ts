// SPDX-License-Identifier: MIT

// Expands a compressed batch, up to a limit.

import { Buffer } from "node:buffer";
import zlib from "node:zlib";
import { Decompress } from "fzstd";
import kafkajs from "kafkajs";
import builtInGzip from "kafkajs/src/protocol/message/compression/gzip.js";
import lz4 from "lz4js";
import snappy from "snappyjs";
import { Cursor } from "./cursor.ts";

/** 64 times the largest batch that Kafka stores by default. */
export const MAX_BATCH_BYTES: number = 64 * 2 ** 20;

class TooLargeError extends Error {
  constructor() {
    super(`it expands to more than ${MAX_BATCH_BYTES / 2 ** 20} MiB`);
  }
}

/** What a batch has expanded to so far. */
class Output {
  readonly #parts: Uint8Array[] = [];
  #size = 0;

  get room(): number {
    return MAX_BATCH_BYTES - this.#size;
  }

  add(part: Uint8Array): void {
    if (part.length > this.room) throw new TooLargeError();
    this.#parts.push(part);
    this.#size += part.length;
  }

  /**
   * Runs one of node:zlib's functions, which stops when the room is used.
   * Returns how many of the bytes it read.
   */
  addFromZlib(expand: Zlib, bytes: Buffer): number {
    try {
      const options = { maxOutputLength: this.room + 1, info: true };
      const { buffer, engine } = expand(bytes, options);
      this.add(buffer);
      return engine.bytesWritten;
    } catch (error) {
      const full = Object(error).code === "ERR_BUFFER_TOO_LARGE";
      throw full ? new TooLargeError() : error;
    }
  }

  whole(): Buffer {
    const [first] = this.#parts;
    const isWhole = this.#parts.length === 1 && Buffer.isBuffer(first);
    return isWhole ? first : Buffer.concat(this.#parts);
  }
}

type Zlib = (
  bytes: Buffer,
  options: object,
) => { buffer: Buffer; engine: { bytesWritten: number } };
type Codec = { decompress(bytes: Buffer): Promise<Uint8Array> };

const { GZIP, Snappy, LZ4, ZSTD } = kafkajs.CompressionTypes;

/** `type` is the codec's number in Kafka's protocol. Node 20 has no ZSTD. */
export async function decompress(
  type: number,
  bytes: Buffer,
  native: { unzipSync: Zlib; zstdDecompressSync?: Zlib } = Object(zlib),
): Promise<Buffer> {
  const output = new Output();
  const registered = registeredCodec(type);
  if (registered) output.add(await registered.decompress(bytes));
  else if (type === GZIP) output.addFromZlib(native.unzipSync, bytes);
  else if (type === Snappy) expandSnappy(bytes, output);
  else if (type === LZ4) expandLz4(bytes, output);
  else if (type === ZSTD) expandZstd(bytes, output, native.zstdDecompressSync);
  else throw new Error(`its codec, number ${type}, is unknown`);
  return output.whole();
}

/** The codec that the application has given kafkajs, if it has. */
function registeredCodec(type: number): Codec | undefined {
  try {
    const codec = Object(kafkajs.CompressionCodecs)[type]?.();
    return codec === builtInGzip ? undefined : codec;
  } catch (error) {
    if (Object(error).name !== "KafkaJSNotImplemented") throw error;
  }
}

const JAVA_SNAPPY = Buffer.from("\x82SNAPPY\0", "latin1");

/** librdkafka writes one block. Java writes a header, then sized blocks. */
function expandSnappy(bytes: Buffer, output: Output): void {
  function expandBlock(block: Buffer): void {
    try {
      output.add(snappy.uncompress(block, output.room));
    } catch (error) {
      throw /too big/.test(`${error}`) ? new TooLargeError() : error;
    }
  }
  if (!JAVA_SNAPPY.equals(bytes.subarray(0, 8))) return expandBlock(bytes);
  for (const cursor = new Cursor(bytes, 16); cursor.left > 0;) {
    expandBlock(cursor.view(cursor.int32())!);
  }
}

/** lz4js's reader of frames has no limit, and takes checksums for data. */
function expandLz4(frame: Buffer, output: Output): void {
  const [BLOCK_CHECKSUMS, CONTENT_SIZE, STORED] = [0x10, 0x08, 2 ** 31];
  const flags = frame[4];
  const blockLimit = 256 * 4 ** (frame[5] >> 4 & 7);
  const cursor = new Cursor(frame, flags & CONTENT_SIZE ? 15 : 7);
  while (true) {
    const head = frame.readUInt32LE(cursor.skip(4));
    if (head === 0) return;
    const block = cursor.view(head % STORED)!;
    if (flags & BLOCK_CHECKSUMS) cursor.skip(4);
    // Kafka takes only blocks that stand alone.
    output.add(head >= STORED ? block : expandLz4Block(block, blockLimit));
  }
}

function expandLz4Block(block: Buffer, limit: number): Buffer {
  const room = Buffer.alloc(Math.min(limit, 255 * block.length));
  const size = lz4.decompressBlock(block, room, 0, block.length, 0);
  if (!(size <= room.length)) throw new Error("it is corrupt");
  return Buffer.from(room.subarray(0, size));
}

function expandZstd(bytes: Buffer, output: Output, native?: Zlib): void {
  if (!native) {
    return new Decompress((block) => output.add(block)).push(bytes, true);
  }
  // node:zlib may stop at the end of a frame.
  for (let at = 0; at < bytes.length;) {
    at += output.addFromZlib(native, bytes.subarray(at));
  }
}
