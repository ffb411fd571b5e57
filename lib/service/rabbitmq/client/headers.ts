// SPDX-License-Identifier: MIT

// amqplib reads every number in a header as a double, and writes it back in the
// smallest type that fits: a copy would turn an int64 into a byte, or round it.
// It hides its decoder, so we keep each message's bytes and read them again.

import type { Buffer } from "node:buffer";
import type { ChannelModel, Message } from "amqplib";
import { asBuffer, put } from "../../envelope.ts";

type Table = Record<string, unknown>;

/** The private parts of amqplib's connection that we use. */
interface Insides {
  unparsed: { bytes: Buffer };
  recvFrame(): { fields?: { headers?: Table } };
}

/** Deeper than this a header is not read, and no copy has room for it. */
export const MAX_DEPTH = 500;

/** A frame's own fields, and the flags of its properties. */
const FRAME_START = 21;

const frames = new WeakMap<Table, Buffer>();

/** It changes this one connection, and nothing that others share. */
export function keepHeaderBytes({ connection }: ChannelModel): void {
  const insides = connection as unknown as Insides;
  const { recvFrame } = insides;
  insides.recvFrame = () => {
    const { bytes } = insides.unparsed;
    const frame = recvFrame.call(insides);
    // It calls itself after each read, and the innermost call had the bytes.
    const headers = frame.fields?.headers;
    if (headers && !isEmpty(headers) && !frames.has(headers)) {
      frames.set(headers, bytes);
    }
    return frame;
  };
}

function isEmpty(table: Table): boolean {
  for (const _ in table) return false;
  return true;
}

/**
 * Reads a message's headers from its bytes. With "typed", each number is in
 * amqplib's form `{ "!": type, value }`. With "plain", only one that a
 * JavaScript number can't stand for is.
 */
export function exactHeaders(
  { properties }: Message,
  numbers: "plain" | "typed",
): Table {
  const frame = properties.headers && frames.get(properties.headers);
  if (!frame) return {};
  let at = FRAME_START;
  for (const before of [properties.contentType, properties.contentEncoding]) {
    if (before !== undefined) at += 1 + frame[at];
  }
  return new TableReader(frame, at, numbers === "typed").table(0);
}

/**
 * Headers in the form that amqplib writes as they are. A number that `typed`
 * has too, with the same value, gets the type that it has there.
 */
export function toWrite(headers: Table, typed?: Table): Table {
  const table = { ...headers };
  for (const name in table) {
    if (typeof table[name] === "string") continue;
    table[name] = valueToWrite(table[name], typed?.[name]);
  }
  return table;
}

function valueToWrite(value: unknown, typed: unknown): unknown {
  const before = typed as Table | undefined;
  if (typeof value === "number") {
    return before?.["!"] && Object.is(before.value, value) ? before : value;
  }
  if (typeof value !== "object" || value === null) return value;
  if (value instanceof Uint8Array) return asBuffer(value);
  if (Array.isArray(value)) {
    return value.map((item, index) => valueToWrite(item, before?.[index]));
  }
  // amqplib would write a Date or a Map as an empty table.
  const kind = Object.prototype.toString.call(value).slice(8, -1);
  if (kind !== "Object") throw new TypeError(`a header can't hold a ${kind}`);
  return toWrite(value as Table, before);
}

class TableReader {
  readonly #frame: Buffer;
  readonly #typed: boolean;
  #at: number;

  constructor(frame: Buffer, at: number, typed: boolean) {
    this.#frame = frame;
    this.#at = at;
    this.#typed = typed;
  }

  table(depth: number): Table {
    const table: Table = {};
    this.#eachEntry(depth, () => {
      const name = this.#text(this.#byte());
      put(table, name, this.#value(depth + 1));
    });
    return table;
  }

  #list(depth: number): unknown[] {
    const list: unknown[] = [];
    this.#eachEntry(depth, () => list.push(this.#value(depth + 1)));
    return list;
  }

  #eachEntry(depth: number, read: () => void): void {
    const size = this.#uint32();
    const end = this.#at + size;
    while (this.#at < end && depth <= MAX_DEPTH) read();
    this.#at = end;
  }

  #value(depth: number): unknown {
    const tag = String.fromCharCode(this.#byte());
    if (tag === "S") return this.#text(this.#uint32());
    if (tag === "t") return this.#byte() !== 0;
    if (tag === "V") return null;
    if (tag === "A") return this.#list(depth);
    if (tag === "x") {
      const start = this.#skip(this.#uint32());
      return this.#frame.subarray(start, this.#at);
    }
    if (tag === "F") {
      const table = this.table(depth);
      return "!" in table ? { "!": "table", value: table } : table;
    }
    if (tag === "D") {
      const value = { places: this.#byte(), digits: this.#uint32() };
      return { "!": "decimal", value };
    }
    return this.#number(tag);
  }

  #number(tag: string): unknown {
    const [type, size, method] = NUMBERS[tag];
    const exact = this.#frame[method](this.#skip(size));
    const value = Number(exact);
    if (typeof exact === "bigint" && !Number.isSafeInteger(value)) {
      return { "!": type, value: String(exact) };
    }
    return this.#typed || type === "timestamp" ? { "!": type, value } : value;
  }

  #byte(): number {
    return this.#frame[this.#skip(1)];
  }

  #uint32(): number {
    return this.#frame.readUInt32BE(this.#skip(4));
  }

  #text(size: number): string {
    const start = this.#skip(size);
    return this.#frame.toString("utf8", start, this.#at);
  }

  /** Moves past some bytes, and gives the offset at which they start. */
  #skip(size: number): number {
    this.#at += size;
    return this.#at - size;
  }
}

type Method = Extract<
  keyof Buffer,
  `read${string}${"8" | "16BE" | "32BE" | "64BE" | "FloatBE" | "DoubleBE"}`
>;

const NUMBERS: Record<string, [type: string, size: number, Method]> = {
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
