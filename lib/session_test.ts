// SPDX-License-Identifier: MIT

import { assertEquals, assertRejects } from "@std/assert";
import { memoryLog } from "./fakes.ts";
import { stayConnected } from "./session.ts";
import { sleep } from "./wait.ts";

function listening() {
  const stop = new AbortController();
  const incurable = (error: unknown) => error === "denied" ? "no" : undefined;
  const names = { broker: "B", queue: "q" };
  return { ...names, log: memoryLog(), signal: stop.signal, incurable, stop };
}

Deno.test("a lost session is cleaned up and replaced, aloud", async () => {
  const listener = listening();
  let opened = 0;
  await stayConnected(listener, (session) => {
    session.onEnd(() => listener.log.info("closed"));
    session.ready();
    if (++opened === 1) session.lose(new Error("reset"));
    else listener.stop.abort();
    return Promise.resolve();
  });
  const waiting = "waiting for messages on q";
  assertEquals(listener.log.lines, [
    ...[waiting, "closed", "reconnecting to B: reset"],
    ...[waiting, "closed"],
  ]);
});

Deno.test("a listener that can't go on throws the cause", async () => {
  const denied = () =>
    stayConnected(listening(), () => Promise.reject("denied"));
  await assertRejects(denied, Error, "B: no");
  const listener = { ...listening(), patience: 100 };
  const down = () => stayConnected(listener, () => Promise.reject("refused"));
  await assertRejects(down, Error, "B: gave up reconnecting: refused");
});

Deno.test("stopping finishes the task in hand, and starts no other", async () => {
  const listener = listening();
  await stayConnected(listener, (session) => {
    session.onEnd(() => listener.log.info("closed"));
    session.work(async () => {
      listener.stop.abort();
      await sleep(20);
      listener.log.info("finished");
    });
    return session.work(() => listener.log.info("started another"));
  });
  assertEquals(listener.log.lines, ["finished", "closed"]);
});
