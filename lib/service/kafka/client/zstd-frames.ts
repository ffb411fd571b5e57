// SPDX-License-Identifier: MIT

// Finds where a ZSTD frame ends, and what it needs. RFC 8878 has the format.

import { Buffer } from "node:buffer";
import type { Cursor } from "./cursor.ts";

export interface ZstdFrame {
  bytes: Buffer;
  /** How much memory it asks its reader for. */
  window: number;
  blocks: number;
}

const SKIPPABLE = 0x184d2a5; // Its magic number, but for the last four bits.
const SINGLE_SEGMENT = 0x20;
const CHECKSUM = 0x04;
const REPEATED_BYTE = 1;
const LARGEST_BLOCK = 2 ** 17;

/** Moves the cursor past one frame. Gives nothing for one with no data. */
export function nextZstdFrame(cursor: Cursor): ZstdFrame | undefined {
  const start = cursor.at;
  const number = (size: number): number =>
    size === 0 ? 0 : cursor.bytes.readUIntLE(cursor.skip(size), size);

  if (number(4) >>> 4 === SKIPPABLE) {
    cursor.skip(number(4));
    return;
  }
  const flags = number(1);
  const single = flags & SINGLE_SEGMENT;
  const exponent = single ? 0 : number(1) >> 3;
  cursor.skip([0, 1, 2, 4][flags & 3]); // A dictionary's id.
  const width = [single ? 1 : 0, 2, 4, 8][flags >> 6];
  const size = width === 8
    ? number(4) + number(4) * 2 ** 32
    : number(width) + (width === 2 ? 256 : 0);
  let blocks = 0;
  for (let last = false; !last; blocks++) {
    const head = number(3);
    last = Boolean(head & 1);
    cursor.skip((head >> 1 & 3) === REPEATED_BYTE ? 1 : head >> 3);
  }
  if (flags & CHECKSUM) cursor.skip(4);
  const bytes = cursor.bytes.subarray(start, cursor.at);
  const window = single ? size : 2 ** (10 + exponent);
  return window > 0 ? { bytes, window, blocks } : undefined;
}

/**
 * The same frame, asking for no more than its blocks can fill. Java asks for
 * megabytes however small the batch, and fzstd moves them all for each block.
 */
export function withSmallWindow({ bytes, window, blocks }: ZstdFrame): Buffer {
  const needed = Math.ceil(Math.log2(blocks * LARGEST_BLOCK));
  if (bytes[4] & SINGLE_SEGMENT || window <= 2 ** needed) return bytes;
  const smaller = Buffer.from(bytes);
  smaller[5] = (needed - 10) << 3;
  return smaller;
}
