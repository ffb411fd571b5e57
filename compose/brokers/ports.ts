// SPDX-License-Identifier: MIT

// Finds ports for the brokers, and tells whether one is in use.

import { mkdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** Below the range that the system hands out, so that it stays free. */
export function freePort(): number {
  for (;;) {
    const port = 20_000 + Math.floor(Math.random() * 12_000);
    if (claim(port) && isFree(port)) return port;
  }
}

/** A broker takes seconds to bind its port, and tests run side by side. */
function claim(port: number): boolean {
  const marker = join(tmpdir(), `pump-port-${port}`);
  try {
    mkdirSync(marker);
  } catch (error) {
    if (Object(error).code === "EEXIST") return false;
    throw error;
  }
  const release = () => rmSync(marker, { recursive: true, force: true });
  addEventListener("unload", release);
  return true;
}

/** It binds the port for a moment, so don't ask while a broker is starting. */
export function isFree(port: number): boolean {
  try {
    Deno.listen({ hostname: "127.0.0.1", port }).close();
    return true;
  } catch {
    return false;
  }
}

export async function isListening(port: number): Promise<boolean> {
  try {
    (await Deno.connect({ hostname: "127.0.0.1", port })).close();
    return true;
  } catch {
    return false;
  }
}
