// SPDX-License-Identifier: MIT

// SQLite files that hold envelopes. What is written here must open in every
// later release: a table may be added, but a change to one needs a new FORMAT
// and a migration.

import { Buffer } from "node:buffer";
import { existsSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import type { SQLInputValue, SQLOutputValue, StatementSync } from "node:sqlite";
import type { Envelope } from "../envelope.ts";
import { errorText } from "../report.ts";

const FORMAT = 1;

export interface Layout {
  /** A file is ours if it has this table with these columns, or is empty. */
  table: string;
  columns: string;
  schema: string;
  /** Sets how the file is locked and journalled. `fresh` if it is empty. */
  setUp(db: DatabaseSync, fresh: boolean): void;
}

type Row = Record<string, SQLOutputValue>;

/** A file in which a committed write survives a crash. */
export class Database {
  readonly #path: string;
  readonly #db: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();

  /** Opens the file, or creates it. */
  constructor(path: string, layout: Layout) {
    let db: DatabaseSync | undefined;
    try {
      // For an empty name SQLite would make a file that it deletes on closing.
      if (!path) throw new Error("path must name a file");
      const fresh = path === ":memory:" || isEmpty(path, layout);
      db = new DatabaseSync(path);
      layout.setUp(db, fresh);
      db.exec(`PRAGMA synchronous = FULL; BEGIN IMMEDIATE; ${layout.schema};
        PRAGMA user_version = ${FORMAT}; COMMIT`);
    } catch (cause) {
      db?.close();
      throw new Error(`can't open "${path}": ${errorText(cause)}`, { cause });
    }
    this.#path = path;
    this.#db = db;
  }

  all(sql: string, ...values: SQLInputValue[]): Row[] {
    return this.#prepared(sql).all(...values);
  }

  /** Returns how many rows it has changed. */
  run(sql: string, ...values: SQLInputValue[]): number {
    return Number(this.#prepared(sql).run(...values).changes);
  }

  atomically<R>(change: () => R): R {
    this.run("BEGIN IMMEDIATE");
    try {
      const result = change();
      this.run("COMMIT");
      return result;
    } finally {
      if (this.#db.isTransaction) this.run("ROLLBACK");
    }
  }

  close(): void {
    if (this.#db.isOpen) this.#db.close();
  }

  #prepared(sql: string): StatementSync {
    if (!this.#db.isOpen) throw new Error(`"${this.#path}" is closed`);
    const statement = this.#statements.get(sql) ?? this.#db.prepare(sql);
    this.#statements.set(sql, statement);
    return statement;
  }
}

/** Throws if the file is someone else's, having changed nothing in it. */
function isEmpty(path: string, { table, columns }: Layout): boolean {
  // On closing, a connection that may write folds a log into the file.
  const db = new DatabaseSync(path, { readOnly: existsSync(`${path}-wal`) });
  try {
    db.exec("PRAGMA busy_timeout = 100");
    const { format, owner, objects, found } = db.prepare(`SELECT
      (SELECT user_version FROM pragma_user_version) AS format,
      (SELECT application_id FROM pragma_application_id) AS owner,
      (SELECT count(*) FROM sqlite_schema) AS objects,
      (SELECT group_concat(name) FROM pragma_table_info(?)) AS found
    `).get(table)!;
    if (format === FORMAT && found === columns) return false;
    if (!format && !owner && !objects) return true;
    const later = Number(format) > FORMAT
      ? `, or it has format ${format} where this release reads ${FORMAT}`
      : "";
    throw new Error(`it is another program's database${later}`);
  } finally {
    db.close();
  }
}

/** JSON, in which bytes are written as `{"$base64": "…"}`. */
export function pack(data: object): string {
  return JSON.stringify(data, function (name: string, value: unknown) {
    const original = this[name]; // A Buffer's `value` is already its toJSON().
    if (!(original instanceof Uint8Array)) return value;
    return { $base64: Buffer.from(original).toString("base64") };
  });
}

export function unpack(json: string): Envelope {
  return JSON.parse(json, (_, value) => {
    if (typeof value?.$base64 !== "string") return value;
    return Buffer.from(value.$base64, "base64");
  });
}
