// SPDX-License-Identifier: MIT

// Every transport: what each action does, and what a copy holds.

import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { bytes, text } from "../../../compose/harness/fakes.ts";
import { parse as parseGreeting } from "../../script.ts";
import {
  ackOnError,
  DeferMessageAction,
  deferMessageOnError,
  DontAckAction,
  dontAckOnError,
  rejectMessageOnError,
} from "../public.ts";
import { letterText } from "../text.ts";
import {
  fail,
  greeting,
  header,
  newPlace,
  range,
  sleep,
  testOn,
  TRANSPORTS,
} from "../../../compose/harness/place.ts";

testOn(
  TRANSPORTS,
  "a copy keeps the body, key, id and headers",
  async (place) => {
    const body = Uint8Array.from(range(256));
    const sent = { id: "m-1", key: "k-1", body, headers: { Theirs: "é" } };
    await place.broker.send(place.topic, sent);
    const receiver = await place.listen(deferMessageOnError(fail));
    const [letter, ...others] = await place.letters(1);

    assertEquals([letter.id, [...letter.body], others], ["m-1", [...body], []]);
    if (place.transport !== "rabbitmq") assertEquals(text(letter.key), "k-1");
    const expected = {
      Theirs: "é",
      OriginalTopic: place.topic,
      HandledCount: "2",
      RejectionReason: "RetriesExhausted",
      RejectionMessage: "boom",
    };
    for (const name in expected) {
      assertEquals(
        header(letter, name),
        expected[name],
      );
    }
    assert(
      Date.parse(header(letter, "RejectionTimestamp")) >= receiver.seen[1].at,
    );
  },
);

testOn(
  TRANSPORTS,
  "what is settled doesn't return after a restart",
  async (place) => {
    await place.send(...range(50));
    const first = await place.listen(
      ackOnError(({ body }) => body % 2 && fail()),
    );
    await first.sees(50);
    await first.stop();
    await place.send("last");
    const second = await place.listen();
    await second.sees(1);
    assertEquals(second.bodies(), ["last"]);
  },
);

testOn(
  TRANSPORTS,
  "an unwrapped error stops it, and loses nothing",
  async (place) => {
    for (const error of [new TypeError("oops"), undefined]) {
      const first = await place.listen(({ body }) => {
        if (body === "b") throw error;
      });
      await place.send("a", "b", "c");
      assertEquals(await first.done.then(() => "no error", (e) => e), error);
      assertMatch(first.lines.at(-1), /rejectMessageOnError/);
      const second = await place.listen();
      await second.sees(2);
      await second.stop();
      assertEquals([first.bodies(), second.bodies()], [["a", "b"], ["b", "c"]]);
    }
  },
);

testOn(
  TRANSPORTS,
  "a long delay doesn't hold up a short one",
  async (place) => {
    const receiver = await place.listen(({ body, attempt }) => {
      if (body === "long" || attempt === 1) throw new DeferMessageAction();
    }, { delays: [300, 3_600_000] });
    await place.send("long");
    await receiver.logs(/^deferred .* 3600000 ms/);
    await place.send("short");
    await receiver.sees(4);
    assertEquals(receiver.bodies(), ["long", "long", "short", "short"]);
    assert(receiver.seen[3].at - receiver.seen[2].at >= 300);
  },
);

testOn(TRANSPORTS, "a message outlives a change of delays", async (place) => {
  const first = await place.listen(deferMessageOnError(fail), {
    delays: [1500],
  });
  await place.send("a");
  await first.logs(/^deferred/);
  await first.stop();
  const second = await place.listen(() => {}, { delays: [50] });
  await second.sees(1);
  assertEquals(second.seen[0].attempt, 2);
  assert(second.seen[0].at - first.seen[0].at >= 1500);
});

testOn(
  TRANSPORTS,
  "don't-ack 30 times and a restart keep its place",
  async (place) => {
    await place.send("stuck", "b", "c");
    const first = await place.listen(() => Promise.reject(new DontAckAction()));
    await first.sees(30);
    await first.stop();
    first.seen.forEach(({ body, attempt, at }, i) => {
      assertEquals([body, attempt], ["stuck", i + 1]);
      if (i > 0) assert(at - first.seen[i - 1].at >= 98, "it didn't pause");
    });
    const second = await place.listen();
    await second.sees(3);
    assertEquals(second.bodies(), ["stuck", "b", "c"]);
    assertEquals(second.seen[0].attempt, 1);
  },
);

testOn(
  TRANSPORTS,
  "50 deferrals don't make the headers grow",
  async (place) => {
    const delays = Array(50).fill(5);
    const receiver = await place.listen(deferMessageOnError(fail), { delays });
    await place.send("a");
    await receiver.logs(/^rejected/);
    assertEquals(receiver.seen.map(({ attempt }) => attempt), range(51));
    const size = (i) => letterText(receiver.seen[i].envelope).length;
    assertEquals(size(50), size(1) + 1); // HandledCount has gained a digit.
  },
);

testOn(
  TRANSPORTS,
  "an unreadable body is dead-lettered once, whole",
  async (place) => {
    const causes = [
      [bytes('{"a":'), /JSON/],
      [bytes(""), /empty/],
      [bytes('{"number":"five"}'), /'number' must be an integer/],
      [Uint8Array.of(0xc3, 0x28, 0), /not valid/],
      ...place.transport === "rabbitmq" ? [] : [[null, /tombstone/]],
    ];
    for (const [body] of causes) {
      await place.broker.send(place.topic, {
        body,
        key: "k",
      });
    }
    await place.send(greeting(1));
    const receiver = await place.listen(() => {}, { parse: parseGreeting });
    await receiver.sees(1);
    const letters = await place.letters(causes.length);
    assertEquals([letters.length, receiver.seen.length], [causes.length, 1]);
    letters.forEach((letter, i) => {
      const [body, cause] = causes[i];
      assertEquals(letter.body && [...letter.body], body && [...body]);
      assertEquals(header(letter, "RejectionReason"), "Unacceptable");
      assertMatch(header(letter, "RejectionMessage"), cause);
    });
  },
);

testOn(
  TRANSPORTS,
  "whatever is thrown gets the usual outcome",
  async (place) => {
    const thrown = [
      new Error("€".repeat(200_000)),
      "text",
      undefined,
      new TypeError("t"),
    ];
    const throwing = ({ body, attempt }) => {
      if (!body.startsWith("n") || attempt === 1) throw thrown[body[1]];
    };
    const wrappers = {
      r: rejectMessageOnError,
      d: deferMessageOnError,
      n: dontAckOnError,
    };
    const receiver = await place.listen((m) =>
      wrappers[m.body[0]](throwing)(m)
    );
    await place.send(...[..."rdn"].flatMap((w) => thrown.map((_, i) => w + i)));
    await receiver.sees(4 + 8 + 8);
    const letters = await place.letters(8);
    assertEquals(letters.length, 8);
    const texts = [`${"€".repeat(1000)}… [cut]`, "text", "undefined", "t"];
    for (const letter of letters) {
      const [wrapper, i] = text(letter.body);
      assertEquals(header(letter, "RejectionMessage"), texts[i]);
      const reason = { r: "DeliveryError", d: "RetriesExhausted" }[wrapper];
      assertEquals(header(letter, "RejectionReason"), reason);
    }
    assert(receiver.lines.every((line) => line.length < 1200));
  },
);

testOn(
  TRANSPORTS,
  "a mistaken subscription consumes nothing",
  async (place) => {
    await place.send("a");
    const subscription = { topic: place.topic, handler: () => {} };
    await assertRejects(
      () => place.broker.receive(subscription),
      TypeError,
      "parse",
    );
    await sleep(100);
    await (await place.listen()).sees(1);
  },
);

for (const transport of TRANSPORTS) {
  Deno.test(`${transport}: 20 new topics, each used at once`, async () => {
    const results = await Promise.allSettled(
      range(20).map(async (n) => {
        await using place = await newPlace(transport);
        const [receiver] = await Promise.all([
          place.listen(rejectMessageOnError(fail), { delays: [] }),
          place.send(n),
        ]);
        await receiver.logs(/^rejected/);
        const said = receiver.lines.filter((line) => !/^created/.test(line));
        assertEquals(
          [receiver.bodies(), said.length],
          [[`${n}`], 2],
          `${receiver.lines}`,
        );
      }),
    );
    assertEquals(results.filter(({ reason }) => reason), []);
  });
}
