// SPDX-License-Identifier: MIT

// Reads the numbers and strings of Kafka's protocol, one after another.

import type { Buffer } from "node:buffer";

export class Cursor {
  readonly bytes: Buffer;
  at: number;

  constructor(bytes: Buffer, at = 0) {
    this.bytes = bytes;
    this.at = at;
  }

  get left(): number {
    return this.bytes.length - this.at;
  }

  /** Returns where the skipped bytes start. */
  skip(length: number): number {
    const start = this.at;
    this.at += length;
    return start;
  }

  int8(): number {
    return this.bytes.readInt8(this.skip(1));
  }

  int16(): number {
    return this.bytes.readInt16BE(this.skip(2));
  }

  int32(): number {
    return this.bytes.readInt32BE(this.skip(4));
  }

  /** Exact up to 2 ** 53, which no offset or time reaches. */
  int64(): number {
    return this.int32() * 2 ** 32 + this.bytes.readUInt32BE(this.skip(4));
  }

  /** As text, since an id may use all 64 bits. */
  id64(): string {
    return `${this.bytes.readBigInt64BE(this.skip(8))}`;
  }

  /** Seven bits to a byte, lowest first. The very lowest bit is the sign. */
  varint(): number {
    let byte = this.bytes[this.at++];
    const negative = byte & 1;
    let size = (byte & 0x7f) >> 1;
    for (let scale = 64; byte >= 0x80; scale *= 128) {
      byte = this.bytes[this.at++];
      size += (byte & 0x7f) * scale;
    }
    return negative ? -size - 1 : size;
  }

  /** A view, not a copy. A length of -1 stands for null. */
  view(length: number): Buffer | null {
    return length < 0 ? null : this.bytes.subarray(this.skip(length), this.at);
  }

  text(length: number, encoding: "utf8" | "latin1" = "utf8"): string {
    return this.bytes.toString(encoding, this.skip(length), this.at);
  }

  list<T>(readItem: () => T): T[] {
    return Array.from({ length: this.int32() }, readItem);
  }
}
