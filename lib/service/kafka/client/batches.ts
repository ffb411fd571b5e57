// SPDX-License-Identifier: MIT

// Splits the batches of one fetch into records.

import type { Buffer } from "node:buffer";
import crc32C from "kafkajs/src/protocol/recordBatch/crc32C/crc32C.js";
import { errorText } from "../../report.ts";
import { decompress } from "./codecs.ts";
import { Cursor } from "./cursor.ts";
import { LastingError } from "./errors.ts";
import { type BatchContext, FetchedRecord } from "./fetched-record.ts";

const MAX_BATCH_RECORDS = 1_000_000;

/** Once a fetch has expanded to this, its other batches wait for the next. */
const ENOUGH_BYTES = 4 * 2 ** 20;

// Bits of a batch's attributes.
const CODEC = 0x07;
const LOG_APPEND_TIME = 0x08;
const TRANSACTIONAL = 0x10;
const CONTROL = 0x20;

const NO_PRODUCER: BatchContext = { producerId: "-1", inTransaction: false };

interface Entry {
  offset: number;
  body: Buffer;
}

export class BatchReader {
  #expanded = 0;

  /** `where` names the partition, for an error. */
  async read(bytes: Buffer, where: string): Promise<FetchedRecord[]> {
    const records: FetchedRecord[] = [];
    for (const entry of entriesIn(bytes)) {
      if (this.#expanded >= ENOUGH_BYTES) break;
      const good = records.length;
      try {
        await this.#readBatch(entry, records);
      } catch (cause) {
        if (good > 0) return records.slice(0, good); // The next fetch says so.
        throw new LastingError(
          `can't read the batch at offset ${entry.offset} of ${where}: ` +
            `${errorText(cause)}. Read up to its end with another client, ` +
            "and then move the group's offset past it, or delete records that far",
        );
      }
    }
    return records;
  }

  async #readBatch(
    { offset: base, body }: Entry,
    records: FetchedRecord[],
  ): Promise<void> {
    const head = new Cursor(body, 4); // Past the leader's epoch.
    const [format, checksum] = [head.int8(), head.int32() >>> 0];
    if (format < 2) throw new Error("its format is from before Kafka 0.11");
    // The broker checks a batch as it arrives, but not as it leaves the disk.
    if (checksum !== crc32C(body.subarray(head.at))) {
      throw new Error("it is corrupt, for its checksum is wrong");
    }
    const attributes = head.int16();
    const lastOffset = base + head.int32();
    const [baseTime, maxTime] = [head.int64(), head.int64()];
    const producerId = head.id64();
    head.skip(6); // The producer's epoch and sequence number.
    const count = head.int32();
    if (count > MAX_BATCH_RECORDS) {
      throw new Error(`it has more than ${MAX_BATCH_RECORDS} records`);
    }

    const inTransaction = Boolean(attributes & TRANSACTIONAL);
    const context = { producerId, inTransaction };
    const compressed = attributes & CODEC && count > 0;
    const cursor = compressed
      ? new Cursor(await this.#expand(attributes, head.view(head.left)!))
      : head;
    for (let n = 0; n < count; n++) {
      const length = cursor.varint();
      const end = cursor.at + length;
      if (length <= 0 || length > cursor.left) throw new Error("it is corrupt");
      cursor.skip(1); // Attributes, of which there are none yet.
      const created = baseTime + cursor.varint();
      const time = attributes & LOG_APPEND_TIME ? maxTime : created;
      const offset = base + cursor.varint();
      const record = new FetchedRecord(offset, time, context, cursor, end);
      record.isControlRecord = Boolean(attributes & CONTROL);
      records.push(record);
      cursor.at = end;
    }
    if (records.at(-1)?.offset !== lastOffset) {
      records.push(FetchedRecord.gapAt(lastOffset, NO_PRODUCER));
    }
  }

  async #expand(attributes: number, bytes: Buffer): Promise<Buffer> {
    const expanded = await decompress(attributes & CODEC, bytes);
    this.#expanded += expanded.length;
    return expanded;
  }
}

/** Kafka cuts a fetch off at its size limit, so the last may be incomplete. */
function entriesIn(bytes: Buffer): Entry[] {
  const entries: Entry[] = [];
  for (const cursor = new Cursor(bytes); cursor.left >= 12;) {
    const [offset, length] = [cursor.int64(), cursor.int32()];
    if (length <= 0 || length > cursor.left) break;
    entries.push({ offset, body: cursor.view(length)! });
  }
  return entries;
}
