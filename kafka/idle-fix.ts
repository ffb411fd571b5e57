// SPDX-License-Identifier: MIT

// kafkajs 2.2.4 re-arms a timer with a negative delay whenever it has no request
// waiting. That prints a TimeoutNegativeWarning and keeps an idle process busy.
// No option turns it off, so this file, alone in the project, patches kafkajs.
// The timer only serves waiting requests, and adding one arms it again.

import RequestQueue from "kafkajs/src/network/requestQueue/index.js";

const schedule = RequestQueue.prototype.scheduleCheckPendingRequests;

RequestQueue.prototype.scheduleCheckPendingRequests = function (
  this: { pending: unknown[] },
): void {
  if (this.pending.length > 0) schedule.call(this);
};
