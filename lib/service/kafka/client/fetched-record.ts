// SPDX-License-Identifier: MIT

// A record as Kafka sent it. It stays bytes until it is handled, so one that
// waits takes little memory.

import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { put } from "../../envelope.ts";
import { Cursor } from "./cursor.ts";

export interface BatchContext {
  producerId: string;
  inTransaction: boolean;
}

/** A name that comes more than once has a list. */
type Header = Buffer | null | (Buffer | null)[];

export interface Contents {
  key: Buffer | null;
  value: Buffer | null;
  /** The MessageId header, which is not among the others. */
  id?: Header;
  headers: Record<string, Header>;
}

const NOTHING = new Cursor(Buffer.alloc(0));

export class FetchedRecord {
  readonly offset: number;
  readonly timestamp: number;
  // kafkajs and lib/kafka.ts hide what no handler may see by these two.
  readonly batchContext: BatchContext;
  isControlRecord = false;

  #bytes: Buffer;
  #start: number;
  #end: number;

  /** Its key, value and headers lie between the cursor and `end`. */
  constructor(
    offset: number,
    timestamp: number,
    batchContext: BatchContext,
    { bytes, at }: Cursor,
    end: number,
  ) {
    this.offset = offset;
    this.timestamp = timestamp;
    this.batchContext = batchContext;
    this.#bytes = bytes;
    this.#start = at;
    this.#end = end;
  }

  /** Stands where compaction has removed a record, so that readers move on. */
  static gapAt(offset: number, context: BatchContext): FetchedRecord {
    const gap = new FetchedRecord(offset, -1, context, NOTHING, 0);
    gap.isControlRecord = true;
    return gap;
  }

  get isGap(): boolean {
    return this.size === 0;
  }

  get size(): number {
    return this.#end - this.#start;
  }

  /** One letter for each byte, so that no two keys read alike. */
  keyText(): string | undefined {
    const cursor = new Cursor(this.#bytes, this.#start);
    const length = cursor.varint();
    return length < 0 ? undefined : cursor.text(length, "latin1");
  }

  contents(): Contents {
    const cursor = new Cursor(this.#bytes, this.#start);
    const key = cursor.view(cursor.varint());
    const value = cursor.view(cursor.varint());
    const headers: Contents["headers"] = {};
    let id: Header | undefined;
    for (let left = cursor.varint(); left > 0; left--) {
      const name = cursor.text(cursor.varint());
      const header = cursor.view(cursor.varint());
      if (name === "MessageId") id = joined(id, header);
      else if (!Object.hasOwn(headers, name)) put(headers, name, header);
      else put(headers, name, joined(headers[name], header));
    }
    return { key, value, id, headers };
  }

  /** Tells it from whatever another log has at the same offset. */
  fingerprint(): string {
    return createHash("sha256").update(`${this.timestamp}`)
      .update(this.#bytes.subarray(this.#start, this.#end))
      .digest("hex").slice(0, 12);
  }

  /** Takes a copy of its bytes, so that it no longer keeps a whole fetch. */
  detach(): void {
    const own = Buffer.alloc(this.size); // Not from the pool, which is shared.
    this.#bytes.copy(own, 0, this.#start, this.#end);
    this.#bytes = own;
    this.#start = 0;
    this.#end = own.length;
  }
}

function joined(before: Header | undefined, next: Buffer | null): Header {
  if (before === undefined) return next;
  if (!Array.isArray(before)) return [before, next];
  before.push(next);
  return before;
}
