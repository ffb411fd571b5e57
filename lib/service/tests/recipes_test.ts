// SPDX-License-Identifier: MIT

// Every transport: the three recipes.

import { assert, assertEquals, assertThrows } from "@std/assert";
import { memoryLog, text } from "../../../compose/harness/fakes.ts";
import { deferMessageOnError, rejectMessageOnError } from "../public.ts";
import { audit } from "../recipes/audit.ts";
import { inOrder } from "../recipes/in-order.ts";
import { retry } from "../recipes/retry.ts";
import {
  fail,
  header,
  newPlace,
  sleep,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";

testOn(
  TRANSPORTS,
  "retry: at once, then delayed, then the DLQ",
  async (place) => {
    const attempts = [];
    const handler = retry(({ attempt }) => attempts.push(attempt) && fail());
    await place.listen(deferMessageOnError(handler), { delays: [50, 100] });
    await place.send("a");
    const [letter] = await place.letters(1);
    assertEquals(attempts.join(""), "111112222233333");
    assertEquals(header(letter, "RejectionReason"), "RetriesExhausted");
  },
);

testOn(
  TRANSPORTS,
  "audit: a whole copy of each handled message",
  async (place) => {
    await using trail = await newPlace(place.transport);
    const audited = audit(({ body }) => body === "bad" ? fail() : sleep(50), {
      sender: trail.broker,
      topic: trail.topic,
    });
    const receiver = await place.listen(rejectMessageOnError(audited));
    await place.send("bad");
    // Close to Kafka's default limit, so that the copy needs room.
    const body = "x".repeat(1_048_588 - 120);
    const headers = { T: "kept" };
    await place.broker.send(place.topic, { id: "m", key: "k", body, headers });
    await place.send("last");
    await receiver.sees(3);
    const auditor = await trail.listen();
    await auditor.sees(2);
    const [{ envelope: copy }] = auditor.seen;
    assert(auditor.bodies()[0] === body && auditor.bodies()[1] === "last");
    assertEquals([copy.id, header(copy, "T")], ["m", "kept"]);
    assertEquals(header(copy, "OriginalTopic"), place.topic);
    assert(Date.parse(header(copy, "HandledAt")) <= Date.now());
    assert(Number(header(copy, "HandlingMs")) >= 45);
  },
);

testOn(
  TRANSPORTS,
  "in-order: parks, holds back at its cap, and restarts",
  async (place) => {
    const folder = await Deno.makeTempDir();
    place.stack.defer(() => Deno.remove(folder, { recursive: true }));
    const handled = [];
    function open(broken) {
      const handler = inOrder(
        ({ body }) => body === broken ? fail() : handled.push(body),
        {
          path: `${folder}/parked.db`,
          key: ({ body }) => body[0],
          parse: text,
          maxParked: 2,
          log: memoryLog(),
        },
      );
      place.stack.defer(handler.close);
      return handler;
    }

    const before = open("a1");
    assertThrows(() => open(), Error, "locked"); // It belongs to one consumer.
    const first = await place.listen(before);
    for (const id of ["a1", "a2", "a2", "b1", "a3", "b2"]) {
      await place.broker.send(place.topic, { id, body: id, key: "k" });
    }
    await first.logs(/^not acked a3/, 2);
    await first.stop();
    await before.close();
    assertEquals(handled, ["b1"]);

    const after = open();
    assertEquals(after.parked(), 2);
    await after.retry();
    const second = await place.listen(after);
    await second.sees(2);
    assertEquals(handled, ["b1", "a1", "a2", "a3", "b2"]);
    assertEquals(await place.letters(0), []);
  },
);

testOn(
  TRANSPORTS,
  "in-order: a parked message is acked as parked, and handled only by its retry",
  async (place) => {
    let down = true;
    const [log, outcomes, copies] = [memoryLog(), [], []];
    const sender = { sendCopy: (_, { id }) => copies.push(id) };
    const handler = inOrder(audit(() => down && fail(), { sender }), {
      path: ":memory:",
      key: () => "k",
      parse: text,
      log,
    });
    place.stack.defer(handler.close);
    const first = await place.listen(handler, {
      onOutcome: ({ outcome, error }) =>
        outcomes.push([outcome, error.message]),
    });
    for (const id of ["a", "b", "b"]) {
      await place.broker.send(place.topic, { id, body: id, key: "k" });
    }
    await until("three outcomes", () => outcomes.length === 3);
    await first.stop();
    const behind = ["parked", "an earlier message with its key is parked"];
    assertEquals([outcomes, copies], [
      [["parked", "boom"], behind, behind],
      [],
    ]);

    down = false;
    await handler.retry();
    assertEquals(copies, ["a", "b"]);
    assertEquals(log.lines.slice(-2), [
      "handled a, which was parked",
      "handled b, which was parked",
    ]);
    const second = await place.listen();
    await place.broker.send(place.topic, { body: "next", key: "k" });
    await second.sees(1);
    assertEquals(second.bodies(), ["next"]);
  },
);
