// SPDX-License-Identifier: MIT

import { once } from "node:events";
import type { Socket } from "node:net";
import { PassThrough, Writable } from "node:stream";
import { assertEquals } from "@std/assert";
import { Brokers } from "./brokers.ts";

Deno.test("during a slow write, an idle broker that hangs is found, and no other", async () => {
  const brokers = new Brokers({
    brokers: ["live:1"],
    requestTimeout: 600,
    connectionTimeout: 1,
    // A live broker answers a probe, if only with an echo.
    socketFactory({ host, onConnect }) {
      queueMicrotask(onConnect);
      const deaf = new Writable({ write() {} });
      return (host === "live" ? new PassThrough() : deaf) as unknown as Socket;
    },
  });
  const [live, hung] = ["live", "hung"].map((host) => {
    const socket = new PassThrough() as unknown as Socket;
    brokers.pulseOf({ host, port: 1 }).listenTo(socket);
    return socket;
  });
  const keepRunning = setInterval(() => {}, 1000);
  const failed = once(hung, "error");
  brokers.watchAllIfSlow(failed);
  const [error] = await failed;
  clearInterval(keepRunning);
  brokers.close();
  assertEquals([error.message, live.destroyed], [
    "it has stopped answering",
    false,
  ]);
});
