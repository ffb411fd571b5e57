// SPDX-License-Identifier: MIT

// Every queue in one table. A row with a `due` time is waiting for it; the
// others stand in line by `seq`, and only the head of a line can be taken.

import type { DatabaseSync, SQLInputValue, StatementSync } from "node:sqlite";
import type { Envelope } from "../pump.ts";
import type { Waiting } from "../transport/contract.ts";
import { sleep } from "../transport/session.ts";
import { type Layout, openDatabase, pack, unpack } from "./database.ts";

const SCHEMA = `
  CREATE TABLE IF NOT EXISTS messages (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    queue TEXT NOT NULL,
    envelope TEXT NOT NULL,
    due INTEGER,
    held_until INTEGER NOT NULL DEFAULT 0
  );
  CREATE INDEX IF NOT EXISTS line ON messages (queue, due, seq)`;
const LAYOUT: Layout = {
  table: "messages",
  columns: "seq,queue,envelope,due,held_until",
  schema: SCHEMA,
  // Before 3.51.3, SQLite can corrupt a write-ahead log that connections share.
  // So an older one takes the file out of that mode, and no newer puts it back.
  setUp(db, fresh) {
    db.exec("PRAGMA busy_timeout = 30000");
    const { version } = db.prepare("SELECT sqlite_version() AS version").get()!;
    if (`${version}`.localeCompare("3.51.3", "en", { numeric: true }) >= 0) {
      if (fresh) db.exec("PRAGMA journal_mode = WAL");
      return;
    }
    try {
      db.exec("PRAGMA journal_mode = DELETE");
    } catch (cause) {
      const text =
        `SQLite ${version} can't safely share its write-ahead log, ` +
        "and it is locked by another process. Start this one first";
      throw new Error(text, { cause });
    }
  },
};
const LINE = "FROM messages WHERE queue = ? AND due IS NULL";
const DUE = "FROM messages WHERE queue = ? AND due < ?";

export interface Row {
  seq: number;
  envelope: Stored;
}

export interface Stored extends Envelope {
  /** It came from outside, and is not our own copy. */
  sent?: true;
  /** What it was deferred for, in ms. A row may lack this. */
  delay?: number;
}

export class Store {
  readonly #db: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();

  private constructor(db: DatabaseSync) {
    this.#db = db;
  }

  static async open(path: string): Promise<Store> {
    for (let tries = 1;; tries++) {
      try {
        return new Store(openDatabase(path, LAYOUT));
      } catch (error) {
        // SQLite doesn't wait its turn when two processes switch a file to WAL.
        if (tries === 40 || !String(error).includes("is locked")) throw error;
        await sleep(Math.random() * 50);
      }
    }
  }

  add(queue: string, envelope: Stored, due: number | null = null): void {
    const sql = "INSERT INTO messages (queue, envelope, due) VALUES (?, ?, ?)";
    this.#run(sql, queue, pack(envelope), due);
  }

  defer(queue: string, envelope: Envelope, delay: number): void {
    this.add(queue, { ...envelope, delay }, Date.now() + delay);
  }

  /** Rows that note no delay are counted under the longest wait left to them. */
  waiting(queue: string): Waiting[] {
    const sql = `SELECT envelope ->> 'delay' AS delay, count(*) AS n,
      max(due) AS due FROM messages WHERE queue = ? AND due >= ? GROUP BY 1`;
    const now = Date.now();
    return this.#prepared(sql).all(queue, now).map(({ delay, n, due }) => ({
      delay: Number(delay ?? Number(due) - now),
      count: Number(n),
    }));
  }

  /** Holds the head of the line for `ms`, unless someone else is holding it. */
  take(queue: string, ms: number): Row | undefined {
    const now = Date.now();
    this.#lineUp(queue, now);
    // We look before we write, so that an idle receiver takes no lock.
    const head = `SELECT seq, held_until ${LINE} ORDER BY seq LIMIT 1`;
    const { seq, held_until } = this.#prepared(head).get(queue) ?? {};
    if (!seq || Number(held_until) > now) return;
    const claim = `UPDATE messages SET held_until = ?
      WHERE seq = ? AND held_until <= ? RETURNING seq, envelope`;
    return this.#rows(claim, Date.now() + ms, seq, now)[0];
  }

  hold(seq: number, ms: number): void {
    const sql = "UPDATE messages SET held_until = ? WHERE seq = ?";
    this.#run(sql, Date.now() + ms, seq);
  }

  /** Returns false if someone else has removed it. */
  remove(seq: number): boolean {
    const sql = "DELETE FROM messages WHERE seq = ?";
    return this.#prepared(sql).run(seq).changes > 0;
  }

  /** Removes a row and adds another, or does neither if the row is gone. */
  replace(seq: number, queue: string, envelope: Envelope): boolean {
    return this.#atomically(() => {
      const there = this.remove(seq);
      if (there) this.add(queue, envelope);
      return there;
    });
  }

  /** The next row of a line, whoever holds it. */
  after(queue: string, seq: number): Row | undefined {
    const sql = `SELECT seq, envelope ${LINE} AND seq > ? ORDER BY seq LIMIT 1`;
    return this.#rows(sql, queue, seq)[0];
  }

  end(queue: string): number {
    const sql = `SELECT max(seq) AS seq ${LINE}`;
    return Number(this.#prepared(sql).get(queue)!.seq);
  }

  close(): void {
    if (this.#db.isOpen) this.#db.close();
  }

  /** Moves the rows whose time has come to the back of their line. */
  #lineUp(queue: string, now: number): void {
    if (!this.#prepared(`SELECT 1 ${DUE} LIMIT 1`).get(queue, now)) return;
    this.#atomically(() => {
      const copy = `INSERT INTO messages (queue, envelope)
        SELECT queue, envelope ${DUE} ORDER BY due, seq`;
      this.#run(copy, queue, now);
      this.#run(`DELETE ${DUE}`, queue, now);
    });
  }

  #atomically<R>(change: () => R): R {
    this.#db.exec("BEGIN IMMEDIATE");
    try {
      const result = change();
      this.#db.exec("COMMIT");
      return result;
    } finally {
      if (this.#db.isTransaction) this.#db.exec("ROLLBACK");
    }
  }

  #prepared(sql: string): StatementSync {
    if (!this.#db.isOpen) throw new Error("the embedded queue is closed");
    const statement = this.#statements.get(sql) ?? this.#db.prepare(sql);
    this.#statements.set(sql, statement);
    return statement;
  }

  #run(sql: string, ...values: SQLInputValue[]): void {
    this.#prepared(sql).run(...values);
  }

  #rows(sql: string, ...values: SQLInputValue[]): Row[] {
    return this.#prepared(sql).all(...values).map(({ seq, envelope }) => ({
      seq: Number(seq),
      envelope: unpack(String(envelope)),
    }));
  }
}
