// SPDX-License-Identifier: MIT

// Names the messages whose handlers are taking long.

import type { Log } from "./report.ts";

const running: { id: string; log: Log; seconds: number }[] = [];
let timer: NodeJS.Timeout | undefined;

/**
 * Names a message every 30 s, until the function that it returns is called. One
 * timer serves them all, for a timer each would cost more than the whole pump.
 */
export function watchIfSlow(id: string, log: Log): () => void {
  const watched = { id, log, seconds: -1 };
  running.push(watched);
  timer ??= setTimeout(tick, 1000).unref();
  return () => {
    running[running.indexOf(watched)] = running.at(-1)!;
    running.pop();
  };
}

function tick(): void {
  timer = running.length > 0 ? setTimeout(tick, 1000).unref() : undefined;
  for (const watched of running) {
    if (++watched.seconds === 0 || watched.seconds % 30 !== 0) continue;
    watched.log.warn(`still handling ${watched.id} after ${watched.seconds} s`);
  }
}
