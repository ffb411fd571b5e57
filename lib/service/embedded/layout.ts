// SPDX-License-Identifier: MIT

// The embedded queue's file, which processes on one machine can share.

import { sleep } from "../transport/session.ts";
import { Database, type Layout } from "./database.ts";

// Nothing reads `held_until`, but it is part of format 1.
const SCHEMA = `
  CREATE TABLE IF NOT EXISTS messages (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    queue TEXT NOT NULL,
    envelope TEXT NOT NULL,
    due INTEGER,
    held_until INTEGER NOT NULL DEFAULT 0
  );
  CREATE INDEX IF NOT EXISTS line ON messages (queue, due, seq);
  CREATE TABLE IF NOT EXISTS groups (name TEXT PRIMARY KEY, topic TEXT UNIQUE);
  CREATE TABLE IF NOT EXISTS bindings (
    exchange TEXT, pattern TEXT, topic TEXT, UNIQUE (exchange, pattern, topic)
  );
  CREATE TABLE IF NOT EXISTS receivers (
    id INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT, expires INTEGER
  )`;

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

export async function openQueueFile(path: string): Promise<Database> {
  for (let tries = 1;; tries++) {
    try {
      return new Database(path, LAYOUT);
    } catch (error) {
      // SQLite doesn't wait its turn when two processes switch a file to WAL.
      if (tries === 40 || !String(error).includes("is locked")) throw error;
      await sleep(Math.random() * 50);
    }
  }
}
