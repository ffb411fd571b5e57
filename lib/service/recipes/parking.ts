// SPDX-License-Identifier: MIT

// Where in-order.ts keeps the messages that it has parked or given up.

import { createHash } from "node:crypto";
import type { SQLInputValue } from "node:sqlite";
import { Database, type Layout, pack, unpack } from "../embedded/database.ts";
import { forCaller } from "../our-headers.ts";
import type { Envelope } from "../envelope.ts";
import type { Message } from "../actions.ts";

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

const LAYOUT: Layout = {
  table: "parked",
  columns: "seq,key,topic,envelope,identity,tries,error,turn,dead",
  schema: SCHEMA,
  // The lock lasts until the file is closed, so a second consumer can't open
  // it.
  setUp: (db) => db.exec("PRAGMA locking_mode = EXCLUSIVE"),
};

export type Parkable = Pick<Message<unknown>, "id" | "topic" | "envelope">;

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
  readonly #db: Database;
  // The file is ours alone, so these need no query, which would read every row.
  /** The keys with parked messages, the one that has waited longest first. */
  #keys = new Set<string>();
  #count = 0;
  #turn = 0;

  constructor(path: string) {
    this.#db = new Database(path, LAYOUT);
    this.#load();
  }

  /** The oldest message that is parked under a key. */
  first(key: string): Parked | undefined {
    if (!this.#keys.has(key)) return;
    const where = "dead = 0 AND key = ? ORDER BY seq LIMIT 1";
    return this.#select(where, JSON.stringify(key))[0];
  }

  keys(): ReadonlySet<string> {
    return this.#keys;
  }

  count(): number {
    return this.#count;
  }

  /** Whether a duplicate of this message is parked under this key. */
  has(key: string, message: Parkable): boolean {
    // "+" keeps SQLite from picking the other index.
    const where = "identity = ? AND +key = ? AND +dead = 0";
    const alike = this.#select(where, digestOf(message), JSON.stringify(key));
    const isDuplicate = (parked: Parked): boolean =>
      identityOf({ ...parked, id: message.id }) === identityOf(message);
    return alike.some(isDuplicate);
  }

  add(key: string, message: Parkable): void {
    this.#db.run(
      "INSERT INTO parked (key, topic, envelope, identity) VALUES (?, ?, ?, ?)",
      JSON.stringify(key),
      message.topic,
      pack(message.envelope),
      digestOf(message),
    );
    this.#keys.add(key);
    this.#count++;
  }

  /** Records a failure, which sends the key to the back of the rotation. */
  failed({ seq, key, tries, error }: Parked): void {
    const sql =
      "UPDATE parked SET tries = ?, error = ?, turn = ? WHERE seq = ?";
    this.#db.run(sql, tries, error, ++this.#turn, seq);
    this.#keys.delete(key);
    this.#keys.add(key);
  }

  remove(parked: Parked): void {
    this.#release("DELETE FROM parked WHERE seq = ?", parked);
  }

  bury(parked: Parked): void {
    this.#release("UPDATE parked SET dead = 1 WHERE seq = ?", parked);
  }

  buried(): Parked[] {
    return this.#select("dead = 1 ORDER BY seq");
  }

  unbury(): number {
    const sql = "UPDATE parked SET dead = 0, tries = 0 WHERE dead = 1";
    const count = this.#db.run(sql);
    this.#load();
    return count;
  }

  close(): void {
    this.#db.close();
  }

  #load(): void {
    const lines = this.#db.all(`SELECT key, count(*) AS n, max(turn) AS last
      FROM parked WHERE dead = 0 GROUP BY key ORDER BY last, min(seq)`);
    this.#keys = new Set(lines.map(({ key }) => JSON.parse(`${key}`)));
    this.#count = lines.reduce((sum, { n }) => sum + Number(n), 0);
    this.#turn = Number(lines.at(-1)?.last ?? 0);
  }

  #release(sql: string, { seq, key }: Parked): void {
    this.#count -= this.#db.run(sql, seq);
    if (!this.first(key)) this.#keys.delete(key);
  }

  #select(where: string, ...values: SQLInputValue[]): Parked[] {
    const sql = `SELECT * FROM parked WHERE ${where}`;
    return this.#db.all(sql, ...values).map((row) => ({
      seq: Number(row.seq),
      key: JSON.parse(String(row.key)),
      topic: String(row.topic),
      envelope: forCaller(unpack(String(row.envelope))),
      tries: Number(row.tries),
      error: row.error as string | null,
    }));
  }
}

/** What the column `identity` holds. It finds the rows worth comparing. */
function digestOf({ id, topic, envelope }: Parkable): string {
  const hash = createHash("sha256").update(JSON.stringify([topic, id]));
  return hash.update(envelope.body ?? "").digest("hex");
}

/** A message gains these when RabbitMQ's receiver moves it to the back. */
const ADDED = /^(Original(Topic|Exchange|RoutingKey)|(Handled|Replay)Count)$/;

/**
 * The same for duplicates only. All that a sender has said counts, since one id
 * may be used twice, as for an order that is paid and then shipped.
 */
export function identityOf(message: Parkable): string {
  const { body, key, exchange, routingKey, properties } = message.envelope;
  const headers = Object.entries(message.envelope.headers)
    .filter(([name, value]) => value !== undefined && !ADDED.test(name))
    .sort(([a], [b]) => a < b ? -1 : 1);
  const rest = [body === null, key, exchange, routingKey, properties, headers];
  return digestOf(message) + pack(rest);
}
