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
import { nextZstdFrame, withSmallWindow } from "./zstd-frames.ts";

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

  /** Runs one of node:zlib's functions, which stops when the room is used. */
  addFromZlib(expand: Zlib, bytes: Buffer): void {
    try {
      this.add(expand(bytes, { maxOutputLength: this.room + 1 }));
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

type Zlib = (bytes: Buffer, options: { maxOutputLength: number }) => Buffer;
type Codec = { decompress(bytes: Buffer): Promise<Uint8Array> };

const { CompressionCodecs, CompressionTypes } = kafkajs;

/** What the runtime offers. Node 20 has no ZSTD. */
type Native = { zstd: Zlib | undefined };
const NATIVE: Native = { zstd: Object(zlib).zstdDecompressSync };

type Expand = (bytes: Buffer, output: Output, native: Native) => void;

const OURS: Record<number, Expand> = {
  [CompressionTypes.GZIP]: expandGzip,
  [CompressionTypes.Snappy]: expandSnappy,
  [CompressionTypes.LZ4]: expandLz4,
  [CompressionTypes.ZSTD]: expandZstd,
};

/** `type` is the codec's number in Kafka's protocol. */
export async function decompress(
  type: number,
  bytes: Buffer,
  native: Native = NATIVE,
): Promise<Buffer> {
  const output = new Output();
  const registered = registeredCodec(type);
  if (registered) output.add(await registered.decompress(bytes));
  else if (type in OURS) OURS[type](bytes, output, native);
  else throw new Error(`its codec, number ${type}, is unknown`);
  return output.whole();
}

const standIns = new WeakSet<object>();

/** The codec that the application has given kafkajs, if it has. */
function registeredCodec(type: number): Codec | undefined {
  const create = (CompressionCodecs as Record<number, () => Codec>)[type];
  if (!create || standIns.has(create)) return;
  try {
    const codec = create();
    return codec === builtInGzip ? undefined : codec;
  } catch (error) {
    if (Object(error).name !== "KafkaJSNotImplemented") throw error;
    standIns.add(create);
  }
}

function expandGzip(bytes: Buffer, output: Output): void {
  output.addFromZlib(zlib.unzipSync, bytes);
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

/** The most that zstd's own library allows by default. */
const MAX_ZSTD_WINDOW = 2 ** 27;

function expandZstd(bytes: Buffer, output: Output, { zstd }: Native): void {
  // One frame at a time, for node:zlib ignores all that follows the first.
  for (const cursor = new Cursor(bytes); cursor.left > 0;) {
    const frame = nextZstdFrame(cursor);
    if (!frame) continue;
    if (frame.window > MAX_ZSTD_WINDOW) throw new TooLargeError();
    if (zstd) output.addFromZlib(zstd, frame.bytes);
    else {
      const reader = new Decompress((block) => output.add(block));
      reader.push(withSmallWindow(frame), true);
    }
  }
}
