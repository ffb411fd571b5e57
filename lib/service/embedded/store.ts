// SPDX-License-Identifier: MIT

// Every queue's messages in one table. A row with a `due` time is waiting for
// it, and the others stand in line by `seq`.

import { setImmediate as breathe } from "node:timers/promises";
import type { Envelope } from "../envelope.ts";
import type { Waiting } from "../transport/contract.ts";
import { sleep } from "../transport/session.ts";
import { type Database, pack, unpack } from "./database.ts";

const LINE = "FROM messages WHERE queue = ? AND due IS NULL";
const DUE = "FROM messages WHERE queue = ? AND due <= ?";

export interface Stored extends Envelope {
  /** It came from outside, and is not our own copy. */
  sent?: true;
  /** What it was deferred for, in ms. A row may lack this. */
  delay?: number;
}

export class Store {
  readonly #db: Database;

  constructor(db: Database) {
    this.#db = db;
  }

  add(queue: string, envelope: Stored, due: number | null = null): void {
    const sql = "INSERT INTO messages (queue, envelope, due) VALUES (?, ?, ?)";
    this.#db.run(sql, queue, pack(envelope), due);
  }

  defer(queue: string, envelope: Envelope, delay: number): void {
    // The clock counts whole ms, and a message must never be early.
    this.add(queue, { ...envelope, delay }, Date.now() + delay + 1);
  }

  /** Moves the rows whose time has come to the back of their line. */
  lineUp(queue: string): void {
    const now = Date.now();
    // We look before we write, so that an idle poll takes no lock.
    if (!this.#db.all(`SELECT 1 ${DUE} LIMIT 1`, queue, now)[0]) return;
    this.#db.atomically(() => {
      const copy = `INSERT INTO messages (queue, envelope)
        SELECT queue, envelope ${DUE} ORDER BY due, seq`;
      this.#db.run(copy, queue, now);
      this.#db.run(`DELETE ${DUE}`, queue, now);
    });
  }

  /** The next row of a line. Its `key` is the same text for the same key. */
  after(queue: string, seq: number): { seq: number; key?: string } | undefined {
    const sql = `SELECT seq, envelope ->> 'key' AS key ${LINE} AND seq > ?
      ORDER BY seq LIMIT 1`;
    const [row] = this.#db.all(sql, queue, seq);
    return row && { seq: Number(row.seq), key: row.key?.toString() };
  }

  /** The `seq` of a line's last row, or 0. */
  end(queue: string): number {
    return Number(this.#db.all(`SELECT max(seq) AS n ${LINE}`, queue)[0].n);
  }

  /** Returns nothing if someone else has removed it. */
  read(seq: number): Stored | undefined {
    const sql = "SELECT envelope FROM messages WHERE seq = ?";
    const [row] = this.#db.all(sql, seq);
    return row && unpack(String(row.envelope));
  }

  /** Returns false if someone else has removed it. */
  remove(seq: number): boolean {
    return this.#db.run("DELETE FROM messages WHERE seq = ?", seq) > 0;
  }

  /** Removes a row and adds another, or does neither if the row is gone. */
  replace(seq: number, queue: string, envelope: Envelope): boolean {
    return this.#db.atomically(() => {
      const there = this.remove(seq);
      if (there) this.add(queue, envelope);
      return there;
    });
  }

  /** How many rows are in line, or are due to join it. */
  length(queue: string, now: number = Date.now()): number {
    const sql = `SELECT count(*) AS n FROM messages
      WHERE queue = ? AND (due IS NULL OR due <= ?)`;
    return Number(this.#db.all(sql, queue, now)[0].n);
  }

  /** Rows that note no delay are counted under the longest wait left to them. */
  waiting(queue: string, now: number): Waiting[] {
    const sql = `SELECT coalesce(envelope ->> 'delay', max(due) - ?) AS delay,
      count(*) AS n FROM messages WHERE queue = ? AND due > ?
      GROUP BY envelope ->> 'delay' ORDER BY 1`;
    return this.#db.all(sql, now, queue, now)
      .map(({ delay, n }) => ({ delay: Number(delay), count: Number(n) }));
  }
}

/**
 * SQLite can't tell us of a change, so this calls `step` until the signal
 * aborts: at once if it found something, and otherwise ever more slowly.
 */
export async function poll(
  signal: AbortSignal,
  step: () => boolean | Promise<boolean>,
): Promise<void> {
  for (let ms = 0; !signal.aborted;) {
    ms = await step() ? 0 : Math.min(2 * ms + 1, 50);
    await (ms === 0 ? breathe() : sleep(ms, signal));
  }
}
