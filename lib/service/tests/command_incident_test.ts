// SPDX-License-Identifier: MIT

// pump-dlq in an incident: times, ids, a rate, counts, and a careful purge.

import { assertEquals, assertMatch } from "@std/assert";
import { bytes } from "../../../compose/harness/fakes.ts";
import { BROKERS, range, testOn } from "../../../compose/harness/place.ts";
import { requestOf } from "../command/request.ts";
import { Verbs } from "../command/verbs.ts";
import { command } from "./command.ts";

const left = async (place) =>
  (await place.dlq().list()).map(({ id }) => id).sort();

function add({ broker, topic }, id, RejectionMessage, RejectionTimestamp) {
  const headers = {
    RejectionReason: "DeliveryError",
    RejectionMessage,
    RejectionTimestamp,
  };
  return broker.sendCopy(
    `${topic}.dlq`,
    { id, body: bytes(id), headers },
    topic,
  );
}

testOn(
  BROKERS,
  "a bad deploy's letters go back, and real ones stay",
  async (place) => {
    await add(place, "before", "declined", "2026-03-02T12:59:00.000Z");
    await add(place, "bug1", "declined", "2026-03-02T13:00:01.000Z");
    await add(place, "bug2", "declined", "2026-03-02T13:09:00.000Z");
    await add(place, "after", "declined", "2026-03-02T14:05:00.000Z");
    const berlin = { TZ: "Europe/Berlin" };
    const period = [
      "--since",
      "2026-03-02 14:00",
      "--until",
      "2026-03-02 14:10",
    ];
    const replay = await command(
      place,
      ["replay", ...period, "--rate", "10"],
      berlin,
    );
    assertEquals(replay.lines.filter((line) => !/^created/.test(line)), [
      "assumed this machine's zone, Europe/Berlin: " +
      "since 2026-03-02T13:00:00.000Z, until 2026-03-02T13:10:00.000Z",
      `replayed 2 from ${place.topic}.dlq`,
      "2 of 4 matched",
    ]);

    for (const time of ["2026-03-29 02:30", "2026-10-25 02:30"]) {
      const { code, output } = await command(
        place,
        ["purge", "--until", time],
        berlin,
      );
      assertEquals(code, 2);
      assertMatch(output, /with its zone, as the clocks change/);
    }
    const counts = await command(place, ["status", "--counts", "--json"]);
    const { letters, source, waiting, groups } = JSON.parse(counts.output);
    const toRun = waiting.reduce(
      (sum, { count }) => sum + count,
      source.backlog,
    );
    assertEquals([counts.code, letters, toRun, groups], [0, 2, 2, undefined]);

    for (const verb of ["list", "purge"]) {
      const { code, output } = await command(place, [
        verb,
        "--id",
        "after",
        "--id",
        "gone",
      ]);
      assertEquals(code, 1);
      assertMatch(output, /has the id gone: 1 of 2 matched/);
      assertMatch(output, /dead letter after|purged 1/);
    }
    assertEquals(await left(place), ["before"]);
  },
);

testOn(
  BROKERS,
  "purge takes a folded group only if its * is typed",
  async (place) => {
    const errorOf = (n) => `SELECT * found no customer ${n}`;
    await Promise.all(range(30).map((n) => add(place, `${n}`, errorOf(n))));
    const purge = (text) => command(place, ["purge", "--error", text]);
    for (
      const text of [
        "no customer 1",
        errorOf(1),
        `DeliveryError: ${errorOf(1)}`,
      ]
    ) {
      const { code, output } = await purge(text);
      assertEquals([code, (await left(place)).length], [1, 30]);
      assertMatch(output, /purged nothing, as 11 of 30 matched/);
    }
    assertMatch(
      (await purge(`1 DeliveryError: ${errorOf(1)}`)).output,
      /purged 1 /,
    );
    assertMatch((await purge("no customer *")).output, /purged 29 /);
  },
);

testOn(
  BROKERS,
  "purge spares another group that comes after its look",
  async (place) => {
    await add(place, "looked at", "bad order");
    const broker = {
      deadLetters(name) {
        const dlq = place.broker.deadLetters(name);
        const list = (only) =>
          dlq.list(only).finally(() =>
            add(place, "new", "bad order: prices timed out")
          );
        return { ...dlq, list };
      },
    };
    const words = [place.transport, "purge", place.topic];
    const request = requestOf(words, { error: "bad order" });
    await new Verbs(broker, request, new AbortController().signal).purge();
    assertEquals(await left(place), ["new"]);
  },
);

testOn(
  BROKERS,
  "a line from a filtered look takes no more than it counted",
  async (place) => {
    await Promise.all(
      range(30).map((n) =>
        add(place, `${n}`, `order ${n}: status ${n % 2 ? 503 : 402}`)
      ),
    );
    const purge = (...flags) => command(place, ["purge", "--error", ...flags]);
    const line = (await purge("status 503")).lines.find((l) =>
      l.includes("15  ")
    );
    const pasted = await purge(line);
    assertEquals([pasted.code, (await left(place)).length], [1, 30]);
    assertMatch(
      pasted.output,
      /30 of 30 matched, and that line counts only 15/,
    );
    assertMatch((await purge("status 503", "--all")).output, /purged 15 /);
    assertMatch((await purge(line)).output, /purged 15 /);
  },
);
