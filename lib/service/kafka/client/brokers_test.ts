// SPDX-License-Identifier: MIT

import { once } from "node:events";
import type { Socket } from "node:net";
import { PassThrough, Writable } from "node:stream";
import { assertEquals } from "@std/assert";
import { within } from "../../transport/session.ts";
import { Brokers } from "./brokers.ts";

/** Of two brokers, one hangs while a write of so many bytes waits for it. */
async function assertHungIsFound(bytes: number): Promise<void> {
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
  const failed = once(hung, "error");
  brokers.uplink.carry(bytes);
  brokers.watchAllIfSlow(failed);
  const [error] = await within(60_000, failed).finally(() => brokers.close());
  assertEquals([error.message, live.destroyed], [
    "it has stopped answering",
    false,
  ]);
}

Deno.test("during a slow write, an idle broker that hangs is found, and no other", () =>
  assertHungIsFound(100));

Deno.test("a large write earns it no more time, if the others' answers get through", () =>
  assertHungIsFound(Infinity));

Deno.test("a large write that is slow has the other addresses probed", async () => {
  const probed = Promise.withResolvers<number>();
  const brokers = new Brokers({
    brokers: ["other:9093"],
    requestTimeout: 300,
    connectionTimeout: 10,
    socketFactory({ port }) {
      probed.resolve(port);
      throw new Error("it needs no socket");
    },
  });
  brokers.uplink.carry(900_000);
  brokers.watchAllIfSlow(probed.promise);
  assertEquals(await within(30_000, probed.promise), 9093);
  brokers.close();
});
