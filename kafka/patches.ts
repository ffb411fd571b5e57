// SPDX-License-Identifier: MIT

// Two faults in kafkajs 2.2.4 that no option turns off. This file, alone in the
// project, reaches inside kafkajs to mend them.

import RequestQueue from "kafkajs/src/network/requestQueue/index.js";
import Decoder from "kafkajs/src/protocol/decoder.js";

// With no request waiting, it re-arms a timer with a negative delay, for ever.
// That prints a TimeoutNegativeWarning and keeps an idle process busy. The
// timer only serves waiting requests, and adding one arms it again.
const schedule = RequestQueue.prototype.scheduleCheckPendingRequests;
RequestQueue.prototype.scheduleCheckPendingRequests = function (
  this: { pending: unknown[] },
): void {
  if (this.pending.length > 0) schedule.call(this);
};

// It reads a record's headers with this method, and reduces them to an object
// by copying that for each one, so a record with very many would stall the
// fetch for hours. It also mistakes a header named "constructor" for a repeat.
const readHeaders = Decoder.prototype.readVarIntArray;
Decoder.prototype.readVarIntArray = function (reader: unknown): unknown {
  const list: { key: string; value: unknown }[] = readHeaders.call(
    this,
    reader,
  );
  const headers = new Map<string, unknown>();
  for (const { key, value } of list) {
    const before = headers.get(key);
    if (Array.isArray(before)) before.push(value);
    else headers.set(key, before === undefined ? value : [before, value]);
  }
  return { reduce: () => Object.fromEntries(headers) };
};
