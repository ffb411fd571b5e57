// SPDX-License-Identifier: MIT

import { assertEquals, assertRejects } from "@std/assert";
import { memoryLog } from "../../../compose/harness/fakes.ts";
import { sleep, stayConnected } from "./session.ts";

const broker = {
  name: "B",
  incurable: (error: unknown) => error === "denied" ? "no" : undefined,
};

function listening() {
  const stop = new AbortController();
  return { queue: "q", log: memoryLog(), signal: stop.signal, stop };
}

Deno.test("a lost session is cleaned up and replaced, aloud", async () => {
  const listener = listening();
  let opened = 0;
  await stayConnected(broker, listener, (session) => {
    session.onEnd(() => listener.log.info("closed"));
    setTimeout(() =>
      ++opened === 1 ? session.lose("reset") : listener.stop.abort()
    );
    return Promise.resolve();
  });
  const waiting = "waiting for messages on q";
  assertEquals(listener.log.lines, [
    ...[waiting, "closed", "reconnecting to B: reset"],
    ...[waiting, "closed"],
  ]);
});

Deno.test("a listener that can't go on throws the cause", async () => {
  const failing = (why: string) => () =>
    stayConnected(broker, listening(), () => Promise.reject(why), 100);
  await assertRejects(failing("denied"), Error, "B: no");
  await assertRejects(failing("down"), Error, "B: gave up reconnecting: down");
});

Deno.test("stopping finishes the running tasks, and starts no other", async () => {
  const listener = listening();
  const { log, stop } = listener;
  await stayConnected(broker, listener, async (session) => {
    session.onEnd(() => log.info("closed"));
    for (const ms of [40, 20]) {
      session.work(() => sleep(ms).then(() => log.info(`finished ${ms}`)));
    }
    await sleep(1);
    stop.abort();
    await session.work(() => log.info("started another"));
  });
  assertEquals(log.lines.slice(1), ["finished 20", "finished 40", "closed"]);
});

Deno.test("a fault after every join counts towards giving up", async () => {
  const faulting = (progress: boolean, listener = listening()) =>
    stayConnected(broker, listener, (session) => {
      session.announce();
      session.progressed = progress;
      if (listener.log.lines.length > 5) listener.stop.abort();
      session.lose("overflow");
      return Promise.resolve();
    }, 900);
  const gaveUp = assertRejects(
    () => faulting(false),
    Error,
    "gave up reconnecting: overflow",
  );
  await Promise.all([gaveUp, faulting(true)]);
});
