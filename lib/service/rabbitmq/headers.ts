// SPDX-License-Identifier: MIT

// amqplib reads every number in a header as a double, and writes it back in the
// smallest type that fits: a copy would turn an int64 into a byte, or round it.
// It hides its decoder, so we keep each message's bytes and read them again.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import type { Buffer } from "node:buffer";
import type { ChannelModel, Message } from "amqplib";

type Table = Record<string, unknown>;
type Reader = Extract<
  keyof Buffer,
  `read${string}${"8" | "16BE" | "32BE" | "64BE" | "FloatBE" | "DoubleBE"}`
>;

/** Deeper than this a header is not read, and no copy has room for it. */
export const MAX_DEPTH = 500;

const frames = new WeakMap<object, Buffer>();

export function keepHeaderBytes({ connection }: ChannelModel): void {
  const inner: any = connection;
  const { recvFrame } = inner;
  inner.recvFrame = (): unknown => {
    const { bytes } = inner.unparsed;
    const frame = recvFrame.call(inner);
    // It calls itself after each read, and the innermost call had the bytes.
    const headers = frame.fields?.headers;
    if (headers && !frames.has(headers)) frames.set(headers, bytes);
    return frame;
  };
}

/** In `typed`, each number is in amqplib's form `{ "!": type, value }`. */
export function headersOf({ properties }: Message, typed: boolean): Table {
  if (!properties.headers) return {};
  const frame = frames.get(properties.headers)!;
  if (!frame) throw new Error("call keepHeaderBytes on the connection first");
  let at = 21; // The frame's own fields, and the flags of its properties.
  for (const before of [properties.contentType, properties.contentEncoding]) {
    if (before !== undefined) at += 1 + frame[at];
  }
  const take = (size: number): Buffer => frame.subarray(at, at += size);
  const sized = (): Buffer => take(take(4).readUInt32BE());

  function entries(named: boolean, depth: number): [string, unknown][] {
    const end = take(4).readUInt32BE() + at;
    const found: [string, unknown][] = [];
    while (at < end && depth <= MAX_DEPTH) {
      found.push([named ? take(take(1)[0]).toString() : "", value(depth + 1)]);
    }
    at = end;
    return found;
  }

  function value(depth: number): unknown {
    const tag = String.fromCharCode(frame[at++]);
    if (tag === "S") return sized().toString();
    if (tag === "x") return sized();
    if (tag === "t") return take(1)[0] !== 0;
    if (tag === "V") return null;
    if (tag === "A") return entries(false, depth).map(([, each]) => each);
    if (tag === "F") {
      const table = Object.fromEntries(entries(true, depth));
      return "!" in table ? { "!": "table", value: table } : table;
    }
    if (tag === "D") {
      const value = { places: take(1)[0], digits: take(4).readUInt32BE() };
      return { "!": "decimal", value };
    }
    const [type, size, reader] = NUMBERS[tag];
    const exact = take(size)[reader]();
    const rounded = typeof exact === "bigint" &&
      !Number.isSafeInteger(Number(exact));
    const number = rounded ? String(exact) : Number(exact);
    return typed || rounded || tag === "T"
      ? { "!": type, value: number }
      : number;
  }

  return Object.fromEntries(entries(true, 0));
}

const NUMBERS: Record<string, [type: string, size: number, Reader]> = {
  b: ["int8", 1, "readInt8"],
  B: ["uint8", 1, "readUInt8"],
  s: ["int16", 2, "readInt16BE"],
  u: ["uint16", 2, "readUInt16BE"],
  I: ["int32", 4, "readInt32BE"],
  i: ["uint32", 4, "readUInt32BE"],
  l: ["int64", 8, "readBigInt64BE"],
  L: ["int64", 8, "readBigInt64BE"],
  T: ["timestamp", 8, "readBigUInt64BE"],
  f: ["float", 4, "readFloatBE"],
  d: ["double", 8, "readDoubleBE"],
};
