// SPDX-License-Identifier: MIT

// Every transport: list, replay and purge do what they say, and no more.

import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { memoryLog, text } from "../../../compose/harness/fakes.ts";
import {
  BROKERS,
  range,
  sleep,
  testOn,
  TRANSPORTS,
} from "../../../compose/harness/place.ts";
import { rawKafka, rawRabbit } from "../../../compose/harness/raw.ts";
import { DELETE } from "../../../compose/harness/sabotage.ts";

const ids = (letters) => letters.map(({ id }) => id).sort();

testOn(
  TRANSPORTS,
  "a slip in a call is refused, and takes nothing",
  async (place) => {
    const all = await place.fill(3);
    const slips = [
      [["1"], "got a value of type string"],
      [[["1"]], "got a list"],
      [[{ reason: "x" }], "unknown option reason"],
      [
        [{ id: undefined }],
        "id must be text, or a list of some: got undefined",
      ],
      [[{ id: 1 }], "id must be text, or a list of some: got 1"],
      [[{ id: [] }], "id must be text"],
      [[{ id: ["1", undefined] }], "id must be text"],
      [[{ id: ["1", "2"], body: "x" }], "body"],
      [[{ since: undefined }], "since must be a time"],
      [[{ since: 90 }], "since must be a time"],
      [[{ until: new Date("soon") }], "until must be a time"],
      [[{ rate: undefined }], "rate"],
      [[{ rate: 0 }], "rate"],
      [[{ where: undefined }], "where must be a function"],
      [[() => false], "got a value of type function"],
      [[{}], "with any of id, since, until, where, limit"],
      [[{ limit: undefined }], "limit must be a whole number from 1"],
      [[{ limit: 0 }], "limit must be a whole number from 1"],
      [[{ limit: "2" }], "got '2'"],
      [[{ body: "x" }], "body"],
      [[{ id: "1", body: undefined }], "body"],
      [[undefined], "got undefined"],
      [[null], "got null"],
    ];
    for (const call of ["purge", "replay", "list", "status"]) {
      for (const [given, mistake] of slips) {
        const { message } = await assertRejects(
          () => place.dlq()[call](...given),
          TypeError,
          mistake,
        );
        assert(message.includes(`Only a bare ${call}()`));
      }
    }
    assertEquals(ids(await place.dlq().list()), all);
  },
);

testOn(
  TRANSPORTS,
  "where picks letters, and can't change them",
  async (place) => {
    await place.fill(6);
    const dlq = place.dlq();
    const even = ({ body }) => text(body) % 2 === 0 && body.fill(0);
    assertEquals(ids(await dlq.list({ where: even })), ["2", "4", "6"]);
    assertEquals(await dlq.replay({ where: even }), 3);
    assertEquals(
      await dlq.purge({ where: ({ id }) => sleep(1).then(() => id === "3") }),
      1,
    );
    const broken = () => dlq.purge({ where: ({ nothing }) => nothing.at(0) });
    await assertRejects(broken, TypeError, "undefined");
    assertEquals(ids(await dlq.list()), ["1", "5"]);
    const receiver = await place.listen();
    await receiver.sees(3);
    assertEquals(receiver.bodies().sort(), ["2", "4", "6"]);
  },
);

/** Runs calls at once, each on its own connection. One may be told to wait. */
async function together(place, ...calls) {
  const dlqs = [];
  for (const _ of calls) {
    dlqs.push(
      (await place.connect()).deadLetters({
        topic: place.topic,
        log: memoryLog(),
      }),
    );
  }
  const results = await Promise.allSettled(
    calls.map((call, i) => call(dlqs[i])),
  );
  for (const { reason } of results) {
    if (reason) assertMatch(reason.message, /another .*replay or purge/);
  }
  assert(results.some(({ status }) => status === "fulfilled"));
  return results.map(({ value }) => value ?? 0);
}

testOn(
  TRANSPORTS,
  "two purges at once each take their own letter",
  async (place) => {
    const all = await place.fill(200);
    const wanted = ["50", "150"];
    const counts = await together(
      place,
      ...wanted.map((id) => (dlq) => dlq.purge({ id })),
    );
    const gone = wanted.filter((_, i) => counts[i] === 1);
    assertEquals(
      ids(await place.dlq().list()),
      all.filter((id) => !gone.includes(id)),
    );
  },
);

testOn(
  TRANSPORTS,
  "three replays at once send each letter once",
  async (place) => {
    const all = await place.fill(200);
    const counts = await together(
      place,
      ...range(3).map(() => (dlq) => dlq.replay()),
    );
    assertEquals(counts.reduce((a, b) => a + b), 200);
    const receiver = await place.listen();
    await receiver.sees(200);
    await sleep(500);
    assertEquals(receiver.bodies().sort(), all);
  },
);

testOn(
  TRANSPORTS,
  "taking one letter leaves the others in order",
  async (place) => {
    await place.fill(30);
    const order = async () => (await place.dlq().list()).map(({ id }) => id);
    const before = await order();
    assertEquals(await place.dlq().replay({ id: "17" }), 1);
    assertEquals(await place.dlq().purge({ id: "23" }), 1);
    assertEquals(
      await order(),
      before.filter((id) => id !== "17" && id !== "23"),
    );
    assertEquals((await place.letters(28)).length, 28);
  },
);

testOn(
  ["kafka"],
  "the DLQ never grows, and is cut when it can be",
  async (place) => {
    const raw = await rawKafka(place);
    const [dlq, marks] = [".dlq", ".dlq.settled"].map((s) => place.topic + s);
    await place.fill(30);
    for (const id of ["20", "21", "22"]) await place.dlq().replay({ id });
    assertEquals(await raw.size(dlq), { low: 0, high: 30 });
    assertEquals(await place.dlq().purge(), 27);
    assertEquals([await raw.size(dlq), await raw.size(marks)], [{
      low: 30,
      high: 30,
    }, { low: 4, high: 4 }]);
  },
);

testOn(["kafka"], "old marks hide nothing in a new DLQ", async (place) => {
  await place.fill(9);
  await place.dlq().purge({ where: ({ id }) => id > 3 });
  await DELETE.kafka(place, `${place.topic}.dlq`);
  const all = await place.fill(9);
  assertEquals(ids(await place.dlq().list()), all);
});

testOn(
  BROKERS,
  "a missing DLQ is an error, and a wrong name creates nothing",
  async (place) => {
    const { topic, transport } = place;
    const calls = (more) =>
      ["purge", "replay", "list", "status"].map((call) => () =>
        place.dlq(more)[call]()
      );
    async function allRefuse(said, more) {
      for (const call of calls(more)) await assertRejects(call, Error, said);
    }
    await allRefuse(`has no ${topic}.dlq`);
    assertEquals(await place.letters(0), []);
    await place.send("a");
    await allRefuse(`has no ${topic}.dlq`);

    if (transport === "kafka") {
      await allRefuse("--group");
      await allRefuse(`has no ${topic}.typo.dlq`, { group: `${topic}.typo` });
      const all = await (await rawKafka(place)).admin.listTopics();
      assertEquals(all.filter((name) => name.startsWith(topic)), [topic]);
    } else {
      const channel = (await rawRabbit(place)).on("error", () => {});
      await assertRejects(
        () => channel.checkQueue(`${topic}.dlq`),
        Error,
        "NOT_FOUND",
      );
    }
  },
);
