// SPDX-License-Identifier: MIT

// Every transport: a receiver that is stopped, killed or joined mid-message.

import { assert, assertEquals } from "@std/assert";
import { DontAckAction } from "../public.ts";
import {
  sleep,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";

const job = (n, fate, more) => JSON.stringify({ n, fate, ...more });

testOn(
  TRANSPORTS,
  "killed while a message waits: it returns on time",
  async (place) => {
    // Longer than it takes to replace a killed receiver on Kafka.
    const delays = [100, 10_000];
    const first = place.worker({ delays });
    await place.send(job(1, "defer", { failures: 2 }));
    await first.prints(/^deferred/, 2);
    await sleep(1000); // Time to commit, so that no duplicate muddies the count.
    await first.stop("SIGKILL");
    const [back] = await place.worker({ delays }).prints(/^received/);
    assertEquals(back.text, "received 1 defer attempt 3");
    assert(back.at - first.matching(/attempt 2/)[0].at >= 10_000);
  },
);

for (
  const [when, takes, cue] of [
    ["a failing handler", 1500, /^received 2/],
    ["a don't-ack pause", 0, /^not acked/],
  ]
) {
  testOn(
    TRANSPORTS,
    `Ctrl-C during ${when}: that message is next`,
    async (place) => {
      const stuck = job(2, "dontAck", { failures: 99, takes });
      await place.send(job(1, "ok"), stuck, job(3, "ok"));
      // The other transports pause in memory, and this shows that they cut it
      // short.
      const pause = place.transport === "embedded" ? 4000 : 3_600_000;
      const first = place.worker({ pause, delays: [] });
      await first.prints(cue);
      assertEquals(await first.stop(), 0);
      assertEquals(first.matching(/^not acked/).length, 1);
      const second = await place.listen();
      await second.sees(2);
      assertEquals(second.bodies(), [stuck, job(3, "ok")]);
    },
  );

  testOn(
    TRANSPORTS,
    `a handover during ${when}: that message is next`,
    async (place) => {
      const calls = [];
      let failing = true;
      const handler = async ({ body }) => {
        calls.push(body);
        if (body !== "stuck" || !failing) return;
        await sleep(takes);
        throw new DontAckAction();
      };
      const via = await place.connect();
      await place.send("a", "stuck");
      const first = await place.listen(handler, { pause: 1000 });
      await first.sees(2);
      await place.listen(handler, { via, pause: 1000 }); // Kafka rebalances here…
      // RabbitMQ would give a later message to whichever receiver is free.
      if (place.transport !== "rabbitmq") await place.send("b");
      await first.stop(); // …and here.
      failing = false;
      const before = calls.length;
      await until("stuck again", () => calls.length > before);
      if (place.transport === "rabbitmq") await place.send("b");
      await until("b", () => calls.includes("b"));
      assert(
        /^a(,stuck){2,},b$/.test(`${calls}`) && calls[before] === "stuck",
        `${calls}`,
      );
    },
  );
}

testOn(
  TRANSPORTS,
  "Ctrl-C finishes the running handler, and no more",
  async (place) => {
    await place.send(job(1, "ok", { takes: 1500 }), job(2, "ok"));
    const first = place.worker({ delays: [] });
    await first.prints(/^received 1/);
    assertEquals(await first.stop(), 0);
    assertEquals(first.lines.at(-1).text, "handled 1");
    const second = await place.listen();
    await second.sees(1);
    assertEquals(second.bodies(), [job(2, "ok")]);
  },
);
