// SPDX-License-Identifier: MIT

// The database is down, and every handler says don't-ack.

import { assert, assertEquals } from "@std/assert";
import { dontAckOnError } from "../public.ts";
import {
  range,
  sleep,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";

testOn(TRANSPORTS, "an outage is calm, and loses nothing", async (place) => {
  const embedded = place.transport === "embedded";
  const [count, concurrency] = embedded ? [50, 1] : [2000, 10];
  await Promise.all(
    range(count).map((n) =>
      place.broker.send(place.topic, { body: `${n}`, key: `${n}` })
    ),
  );
  const handled = new Set();
  let down = true;
  const receiver = await place.listen(
    dontAckOnError(({ body }) => {
      if (down) throw new Error("the database is down");
      handled.add(body);
    }),
    { concurrency, pause: 200 },
  );

  await receiver.sees(1);
  await sleep(2000);
  await receiver.sees(6);
  const pauses = 1 + (Date.now() - receiver.seen[0].at) / 200;
  const repeats = receiver.seen.length - new Set(receiver.bodies()).size;
  const ration = Math.max(concurrency, 4);
  assert(repeats <= ration * pauses, `${repeats} in ${pauses} pauses`);
  const lines = receiver.lines.filter((line) => /^not acked/.test(line));
  assert(lines.length <= 5 + pauses / 50, lines.join("\n"));
  assert(lines.every((line) => line.includes("the database is down")));

  down = false;
  await until("every order", () => handled.size === count);
  assertEquals(await place.dlq().list(), []);
});

testOn(
  ["kafka"],
  "keys that fail don't hold up those that work",
  async (place) => {
    for (const kind of ["bad", "good"]) {
      await Promise.all(
        range(600).map((n) =>
          place.broker.send(place.topic, { body: kind, key: `${kind}${n}` })
        ),
      );
    }
    let good = 0;
    await place.listen(
      dontAckOnError(async ({ body }) => {
        await sleep(1);
        if (body === "bad") throw new Error("not this one");
        good++;
      }),
      { concurrency: 10, pause: 3_600_000 },
    ); // So no pause may be needed.
    await until("the keys that work", () => good === 600);
  },
);
