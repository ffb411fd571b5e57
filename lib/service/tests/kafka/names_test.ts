// SPDX-License-Identifier: MIT

// A call on dead letters touches only the topic and the group that it names.

import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { memoryLog, text } from "../../../../compose/harness/fakes.ts";
import {
  fail,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { rejectMessageOnError } from "../../public.ts";
import { write } from "./records.ts";

/** The group billing reads orders. The topic refunds exists too. */
function test(name, body) {
  testOn(["kafka"], name, async (place) => {
    const raw = await rawKafka(place);
    const [orders, refunds, group] = ["", ".refunds", ".billing"]
      .map((suffix) => place.topic + suffix);
    await raw.create(refunds);
    const log = memoryLog();
    const dlq = (topic) => place.dlq({ topic, group, log });
    const listen = (topic) =>
      place.listen(rejectMessageOnError(fail), { topic, group });
    async function reject(topic, body) {
      const receiver = await listen(topic);
      await place.broker.send(topic, { body });
      await receiver.logs(/^rejected/);
      await receiver.stop();
    }
    const expire = () => raw.admin.deleteGroups([group]);
    const names = { orders, refunds, group };
    await body(place, { ...names, log, dlq, listen, reject, expire });
  });
}

const bodies = async (dlq) => (await dlq.list()).map(({ body }) => text(body));

async function refusesEveryVerb(dlq, said) {
  for (const verb of ["status", "list", "replay", "purge"]) {
    assertMatch((await assertRejects(() => dlq[verb](), Error)).message, said);
  }
  const shown = [];
  const watch = () => dlq.watch((letter) => shown.push(letter));
  assertMatch((await assertRejects(watch, Error)).message, said);
  assertEquals(shown, []);
}

test(
  "another topic's letters are refused, even once the offsets have expired",
  async (_, t) => {
    await t.reject(t.orders, "order");
    await refusesEveryVerb(
      t.dlq(t.refunds),
      RegExp(`(from|reads) ${t.orders},`),
    );
    await t.expire();
    const said = RegExp(`letters from ${t.orders}, and none from ${t.refunds}`);
    await refusesEveryVerb(t.dlq(t.refunds), said);
    assertEquals(await bodies(t.dlq(t.orders)), ["order"]);
    assertEquals(await t.dlq(t.orders).replay(), 1);
  },
);

test(
  "an empty DLQ of a group that reads another topic is no all-clear",
  async (_, t) => {
    await t.listen(t.orders);
    const said = RegExp(`${t.group} reads ${t.orders}, and not ${t.refunds}`);
    await refusesEveryVerb(t.dlq(t.refunds), said);
    await assertRejects(() => t.dlq(t.group).status(), Error, t.orders);
    assertEquals((await t.dlq(t.orders).status()).letters, 0);
  },
);

test(
  "in a DLQ with letters from two topics, a call takes only its own",
  async (_, t) => {
    await t.reject(t.orders, "order");
    await t.reject(t.refunds, "refund");
    assertEquals(await bodies(t.dlq(t.orders)), ["order"]);
    assertMatch(t.log.lines[0], RegExp(`from ${t.refunds}, which this call`));

    // An order must not reach the handler of refunds.
    const replay = () => t.dlq(t.orders).replay();
    await assertRejects(replay, Error, `has read ${t.refunds} as well as`);
    const receiver = await t.listen(t.refunds);
    await assertRejects(replay, Error, `reads ${t.refunds}, and not`);
    assertEquals(await t.dlq(t.refunds).replay(), 1);
    await receiver.logs(/^rejected/);
    assertEquals(receiver.bodies(), ["refund"]);

    assertEquals(await t.dlq(t.refunds).purge(), 1);
    assertEquals(await bodies(t.dlq(t.refunds)), []);
    assertEquals(await t.dlq(t.orders).purge(), 1);
  },
);

test(
  "a letter that names no topic is from the one that the group reads",
  async (place, t) => {
    await t.reject(t.orders, "order");
    await t.dlq(t.orders).purge();
    await write(place, `${t.group}.dlq`, ["theirs"]);
    await refusesEveryVerb(
      t.dlq(t.refunds),
      RegExp(`(from|reads) ${t.orders},`),
    );

    await t.expire();
    assertEquals(await bodies(t.dlq(t.orders)), ["theirs"]);
    await assertRejects(() => t.dlq(t.refunds).purge(), Error, "unknown topic");
    await place.listen(() => {}, { group: t.group });
    assertEquals(await t.dlq(t.orders).purge(), 1);
  },
);

test("a missing DLQ is an error that points to the group", async (place, t) => {
  await t.reject(t.orders, "order");
  for (const verb of ["status", "list", "replay", "purge"]) {
    const { message } = await assertRejects(() => place.dlq()[verb](), Error);
    assertMatch(message, RegExp(`has no ${t.orders}.dlq: .*--group`));
  }
  const alert = place.dlq({ topic: `${t.group}.dlq` });
  const advice = `did you mean ${t.group}\\? .* --group ${t.group}$`;
  await refusesEveryVerb(alert, RegExp(advice));
  const topics = await (await rawKafka(place)).admin.listTopics();
  assert(!topics.includes(`${t.orders}.dlq`));
});

test(
  "a watch is refused as soon as another topic's letter shows the slip",
  async (place, t) => {
    await (await rawKafka(place)).create(`${t.group}.dlq`);
    const watch = () => t.dlq(t.refunds).watch(() => {});
    const refused = assertRejects(watch, Error, `letters from ${t.orders}`);
    await until("the watch", () => t.log.lines.length > 0);
    await sleep(500); // It has asked about the group, and learned nothing.
    const letter = {
      id: "a",
      body: null,
      headers: { OriginalTopic: t.orders },
    };
    await place.broker.sendCopy(`${t.group}.dlq`, letter, t.refunds);
    await refused;
  },
);
