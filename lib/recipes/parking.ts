// SPDX-License-Identifier: MIT

// Where in-order.ts keeps the messages that it has parked or given up.

import { createHash } from "node:crypto";
import type { DatabaseSync, SQLInputValue } from "node:sqlite";
import { openDatabase, pack, unpack } from "../embedded/database.ts";
import type { Envelope, Message } from "../pump.ts";

// The lock lasts until the file is closed, so a second consumer can't open it.
const PRAGMAS = "PRAGMA locking_mode = EXCLUSIVE";
const SCHEMA = `
  CREATE TABLE IF NOT EXISTS parked (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL,
    topic TEXT NOT NULL,
    envelope TEXT NOT NULL,
    identity TEXT NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    turn INTEGER NOT NULL DEFAULT 0,
    dead INTEGER NOT NULL DEFAULT 0
  );
  CREATE INDEX IF NOT EXISTS line ON parked (dead, key, seq);
  CREATE INDEX IF NOT EXISTS twins ON parked (identity)`;

export interface Parked {
  seq: number;
  key: string;
  topic: string;
  envelope: Envelope;
  /** How often the handler has failed on it. */
  tries: number;
  /** The last failure, or null if it only waits behind another message. */
  error: string | null;
}

export class Parking {
  readonly #db: DatabaseSync;

  constructor(path: string) {
    this.#db = openDatabase(path, PRAGMAS, SCHEMA);
  }

  /** The oldest message that is parked under a key. */
  first(key: string): Parked | undefined {
    const where = "dead = 0 AND key = ? ORDER BY seq LIMIT 1";
    return this.#select(where, JSON.stringify(key))[0];
  }

  /** The keys with parked messages, the one that has waited longest first. */
  keys(): string[] {
    const sql = `SELECT key FROM parked WHERE dead = 0
      GROUP BY key ORDER BY max(turn), min(seq)`;
    return this.#db.prepare(sql).all().map(({ key }) => JSON.parse(`${key}`));
  }

  count(): number {
    const sql = "SELECT count(*) AS n FROM parked WHERE dead = 0";
    return Number(this.#db.prepare(sql).get()!.n);
  }

  has(message: Message<unknown>): boolean {
    const where = "identity = ? AND +dead = 0"; // "+" picks the right index.
    return this.#select(where, identityOf(message)).length > 0;
  }

  add(key: string, message: Message<unknown>): void {
    this.#run(
      "INSERT INTO parked (key, topic, envelope, identity) VALUES (?, ?, ?, ?)",
      JSON.stringify(key),
      message.topic,
      pack(message.envelope),
      identityOf(message),
    );
  }

  /** Records a failure, which sends the key to the back of the rotation. */
  failed({ seq, tries, error }: Parked): void {
    const sql = `UPDATE parked SET tries = ?, error = ?,
      turn = (SELECT max(turn) + 1 FROM parked) WHERE seq = ?`;
    this.#run(sql, tries, error, seq);
  }

  remove({ seq }: Parked): void {
    this.#run("DELETE FROM parked WHERE seq = ?", seq);
  }

  bury({ seq }: Parked): void {
    this.#run("UPDATE parked SET dead = 1 WHERE seq = ?", seq);
  }

  buried(): Parked[] {
    return this.#select("dead = 1 ORDER BY seq");
  }

  unbury(): number {
    return this.#run("UPDATE parked SET dead = 0, tries = 0 WHERE dead = 1");
  }

  close(): void {
    if (this.#db.isOpen) this.#db.close();
  }

  #run(sql: string, ...values: SQLInputValue[]): number {
    return Number(this.#db.prepare(sql).run(...values).changes);
  }

  #select(where: string, ...values: SQLInputValue[]): Parked[] {
    const sql = `SELECT * FROM parked WHERE ${where}`;
    return this.#db.prepare(sql).all(...values).map((row) => ({
      seq: Number(row.seq),
      key: JSON.parse(String(row.key)),
      topic: String(row.topic),
      envelope: unpack(String(row.envelope)),
      tries: Number(row.tries),
      error: row.error as string | null,
    }));
  }
}

/** The body counts too, since a careless sender may use one id twice. */
function identityOf({ id, topic, envelope }: Message<unknown>): string {
  const hash = createHash("sha256").update(JSON.stringify([topic, id]));
  return hash.update(envelope.body ?? "").digest("hex");
}
