// SPDX-License-Identifier: MIT

// Makes kafkajs write the same bytes sooner. It takes a new 512-byte buffer for
// each header, and another for each length, and a copy has ten headers or more.

import { Buffer } from "node:buffer";
import Encoder from "kafkajs/src/protocol/encoder.js";

// Its constructor sizes the first buffer with this. We start with none…
Encoder.nextPowerOfTwo = (): number => 0;

// …and grow in Node's pool. Only the bytes that are written are ever sent.
Encoder.prototype.ensureAvailable = function (more: number): void {
  if (this.offset + more <= this.buf.length) return;
  const larger = Buffer.allocUnsafe(2 * this.offset + more + 64);
  larger.set(this.buf);
  this.buf = larger;
};

Encoder.prototype.writeUVarInt = function (value: number): unknown {
  this.ensureAvailable(5);
  for (; value & ~0x7f; value >>>= 7) this.buf[this.offset++] = value | 0x80;
  this.buf[this.offset++] = value;
  return this;
};
