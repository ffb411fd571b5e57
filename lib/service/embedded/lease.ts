// SPDX-License-Identifier: MIT

// Of a topic's receivers the oldest is active, and the others are standbys. Each
// has a row that it keeps renewing, so that a killed one loses its turn.

import type { Session } from "../transport/session.ts";
import type { Database } from "./database.ts";

export class Lease {
  readonly #db: Database;
  readonly #topic: string;
  readonly #session: Session;
  readonly #id: number;

  /** It ends with the session. */
  constructor(db: Database, topic: string, ms: number, session: Session) {
    const join = "INSERT INTO receivers VALUES (NULL, ?, ?) RETURNING id";
    this.#id = Number(db.all(join, topic, Date.now() + ms)[0].id);
    this.#db = db;
    this.#topic = topic;
    this.#session = session;
    const renewing = setInterval(() => this.#renew(ms), ms / 3);
    session.onEnd(() => {
      clearInterval(renewing);
      db.run("DELETE FROM receivers WHERE id = ?", this.#id);
    });
  }

  /** It ends the session if a standby has taken over. */
  isActive(): boolean {
    const sql = "SELECT * FROM receivers WHERE topic = ? ORDER BY id LIMIT 1";
    const [oldest] = this.#db.all(sql, this.#topic);
    if (oldest?.id === this.#id) return true;
    if (!oldest || Number(oldest.id) > this.#id) {
      this.#session.lose(new Error("its lease ran out, and another took over"));
    } else if (Number(oldest.expires) < Date.now()) {
      const evict = "DELETE FROM receivers WHERE id = ? AND expires = ?";
      this.#db.run(evict, oldest.id, oldest.expires);
    }
    return false;
  }

  #renew(ms: number): void {
    try {
      const sql = "UPDATE receivers SET expires = ? WHERE id = ?";
      this.#db.run(sql, Date.now() + ms, this.#id);
    } catch (error) {
      this.#session.lose(error);
    }
  }
}

export function countReceivers(db: Database, topic: string): number {
  const sql = "SELECT 1 FROM receivers WHERE topic = ? AND expires >= ?";
  return db.all(sql, topic, Date.now()).length;
}
