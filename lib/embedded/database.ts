// SPDX-License-Identifier: MIT

// SQLite files that hold envelopes. What is written here must open in every
// later release: a new layout needs a new FORMAT and a migration.

import { Buffer } from "node:buffer";
import { DatabaseSync } from "node:sqlite";
import { type Envelope, errorText } from "../pump.ts";
import { asBuffer } from "../text.ts";

const FORMAT = 1;

/** Opens or creates a file in which a committed write survives a crash. */
export function openDatabase(
  path: string,
  pragmas: string,
  schema: string,
): DatabaseSync {
  let db: DatabaseSync | undefined;
  try {
    // For an empty name SQLite would make a file that it deletes on closing.
    if (!path) throw new Error("path must name a file");
    db = new DatabaseSync(path);
    db.exec(`${pragmas}; PRAGMA synchronous = FULL; BEGIN IMMEDIATE`);
    const format = Number(
      db.prepare("PRAGMA user_version").get()!.user_version,
    );
    if (format > FORMAT) {
      throw new Error(`it has format ${format}; this release reads ${FORMAT}`);
    }
    db.exec(`${schema}; PRAGMA user_version = ${FORMAT}; COMMIT`);
    return db;
  } catch (cause) {
    db?.close();
    throw new Error(`can't open "${path}": ${errorText(cause)}`, { cause });
  }
}

/** JSON, in which bytes are written as `{"$base64": "…"}`. */
export function pack(envelope: Envelope): string {
  return JSON.stringify(envelope, function (name: string, value: unknown) {
    const original = this[name]; // A Buffer's `value` is already its toJSON().
    if (!(original instanceof Uint8Array)) return value;
    return { $base64: asBuffer(original).toString("base64") };
  });
}

export function unpack(json: string): Envelope {
  return JSON.parse(json, (_, value) => {
    if (typeof value?.$base64 !== "string") return value;
    return Buffer.from(value.$base64, "base64");
  });
}
