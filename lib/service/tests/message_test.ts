// SPDX-License-Identifier: MIT

// Every transport: what a parser and a handler are given.

import { assertEquals } from "@std/assert";
import { text } from "../../../compose/harness/fakes.ts";
import { testOn, TRANSPORTS, until } from "../../../compose/harness/place.ts";
import { DeferMessageAction, DontAckAction } from "../public.ts";
import { asText } from "../text.ts";

testOn(TRANSPORTS, "deferrals leaves out the don't-acks", async (place) => {
  const exits = [DontAckAction, DeferMessageAction, DontAckAction];
  const outcomes = [];
  const receiver = await place.listen(() => {
    if (exits.length > 0) throw new (exits.shift())();
  }, { onOutcome: ({ topic, attempt }) => outcomes.push([topic, attempt]) });
  await place.send("a");
  await until("four outcomes", () => outcomes.length === 4);
  assertEquals(receiver.seen.map(({ deferrals }) => deferrals), [0, 0, 1, 1]);
  assertEquals(outcomes, [1, 2, 2, 3].map((n) => [place.topic, n]));
});

testOn(
  TRANSPORTS,
  "parse can read a header, and harms no copy",
  async (place) => {
    const headers = { Type: "shout" };
    await place.broker.send(place.topic, { body: "hi", headers });
    const receiver = await place.listen(() => {
      throw new DeferMessageAction();
    }, {
      parse(body, { headers }) {
        const shout = asText(headers.Type) === "shout";
        delete headers.Type;
        return shout ? text(body).toUpperCase() : text(body);
      },
    });
    await receiver.sees(2);
    assertEquals(receiver.bodies(), ["HI", "HI"]);
  },
);

testOn(TRANSPORTS, "a whole envelope can be sent on", async (place) => {
  const receiver = await place.listen(async ({ body, envelope }) => {
    if (body === "again") return;
    await place.broker.send(place.topic, { ...envelope, body: "again" });
  });
  await place.send("a");
  await receiver.sees(2);
  assertEquals(receiver.seen[1].id, receiver.seen[0].id);
});
