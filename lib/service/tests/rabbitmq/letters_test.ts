// SPDX-License-Identifier: MIT

// Looking at a RabbitMQ DLQ, and taking from it.

import { Buffer } from "node:buffer";
import { assert, assertEquals, assertRejects } from "@std/assert";
import { DeferMessageAction } from "../../public.ts";
import { Script } from "../../../../compose/demo/script.ts";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import {
  newPlace,
  range,
  sleep,
  testOn,
  until,
} from "../../../../compose/harness/place.ts";
import {
  addLetters,
  countsOf,
  killedAt,
  orderIn,
  startProxy,
  startWatch,
} from "./tools.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";

const test = (name, body) => testOn(["rabbitmq"], name, body);

test("status finds round delays and steps, and others if told", async (place) => {
  const delays = [45_000, 77_777, 86_400_000];
  place.delaysUsed.add(320_000);
  await place.send(45_000, 45_000, 77_777, 300_000);
  const receiver = await place.listen(({ body }) => {
    throw new DeferMessageAction("later", { delay: +body });
  }, { delays });
  await receiver.logs(/^deferred/, 4);
  const waiting = async (more) =>
    (await place.dlq(more).status()).waiting.map((w) => [w.delay, w.count]);
  const [round, odd, step, empty] = [
    [45_000, 2],
    [77_777, 1],
    [320_000, 1],
    [86_400_000, 0],
  ];
  assertEquals(await waiting(), [round, step, empty]);
  assertEquals(await waiting({ delays }), [round, odd, step, empty]);
});

test("the counts include the source, and say if they guess", async (place) => {
  await place.send("a", "b", "c");
  await addLetters(place, 2);
  const source = { backlog: 3, receivers: 0 };
  const counts = { source, waiting: [], letters: 2 };
  assertEquals(await countsOf(place), { ...counts, delaysGuessed: true });
  assertEquals(await countsOf(place, [1000]), counts);

  const channel = await rawRabbit(place);
  await channel.prefetch(1);
  await channel.consume(place.topic, () => {});
  await until("a receiver", async () => {
    const { backlog, receivers } = (await countsOf(place, [])).source;
    return backlog === 2 && receivers === 1;
  });
});

test("empty queues count as 0, single active consumer too", async (place) => {
  const single = { ...QUORUM, "x-single-active-consumer": true };
  const channel = await declareDlq(place, QUORUM);
  await channel.assertQueue(place.topic, { arguments: single });
  assertEquals(await countsOf(place, []), {
    source: { backlog: 0, receivers: 0 },
    waiting: [],
    letters: 0,
  });
});

const QUORUM = { "x-queue-type": "quorum" };
const FRAIL = { ...QUORUM, "x-delivery-limit": 2 };
const KINDS = {
  "our own DLQ": undefined,
  "a classic DLQ": { "x-queue-type": "classic" },
  "a DLQ with a delivery limit of 2": FRAIL,
};

async function declareDlq(place, args) {
  const channel = await rawRabbit(place);
  if (args) {
    await channel.assertQueue(`${place.topic}.dlq`, { arguments: args });
  }
  return channel;
}

for (const [kind, args] of Object.entries(KINDS)) {
  test(`${kind}: a purge takes just what was there`, async (place) => {
    await declareDlq(place, args);
    await addLetters(place, 500);
    assertEquals(await orderIn(place), range(500));
    const where = async ({ id }) => {
      if (id % 100 === 0) await addLetters(place, 1, 500 + id / 100);
      return true;
    };
    assertEquals(await place.dlq().purge({ where }), 500);
    assertEquals(await orderIn(place), [501, 502, 503, 504, 505]);
  });

  test(`${kind}: calls that end early keep the order`, async (place) => {
    await declareDlq(place, args);
    await addLetters(place, 450);
    for (const _ of range(4)) {
      const first = await place.dlq().list({ limit: 3 });
      assertEquals(first.map(({ id }) => +id), [1, 2, 3]);
    }
    assertEquals(await place.dlq().purge({ limit: 2 }), 2);
    assertEquals(await place.dlq().replay({ limit: 2 }), 2);
    const where = ({ id }) => id % 2 === 0;
    assertEquals(await place.dlq().purge({ where, limit: 1 }), 1);
    for (const call of ["list", "purge", "replay"]) {
      const stop = new AbortController();
      const ctrlC = ({ id }) => void (id === "100" && stop.abort());
      await place.dlq({ signal: stop.signal })[call]({ where: ctrlC })
        .catch((error) => assertEquals(error.name, "AbortError"));
      const broken = () => place.dlq()[call]({ where: (l) => l.no.such });
      await assertRejects(broken, TypeError);
    }
    assertEquals(await orderIn(place), [5, ...range(450).slice(6)]);
  });

  test(`${kind}: a watch makes way for a status`, async (place) => {
    await declareDlq(place, args);
    await addLetters(place, 3);
    const watch = startWatch(place);
    for (const n of [3, 4, 5]) {
      await watch.shows(n);
      assertEquals((await place.dlq().status()).letters, n);
      await addLetters(place, 1, n + 1);
    }
    await watch.shows(6);
    await watch.end();
    assertEquals([watch.shown, await orderIn(place)], [range(6), range(6)]);
  });
}

test("looks at once, and killed ones, lose nothing", async (place) => {
  await declareDlq(place, FRAIL);
  await addLetters(place, 700);
  for (const _ of range(3)) {
    const orders = await Promise.all(range(3).map(() => orderIn(place)));
    assertEquals(orders, Array(3).fill(range(700)));
  }
  for (const nth of [1, 1, 1, 1, 300]) {
    assertEquals(await killedAt(place, "list", nth), -1);
  }
  // They have gone part of the way round, and that is all.
  const order = await orderIn(place);
  assertEquals(order, range(700).map((n) => (order[0] + n - 2) % 700 + 1));
  for (const _ of range(4)) {
    assertEquals(await killedAt(place, "purge", 20), -1);
  }
  assertEquals(new Set(await orderIn(place)).size, 700);
  for (const _ of range(3)) assertEquals(await killedAt(place, "purge", 1), -1);
  assertEquals(new Set(await orderIn(place)).size, 700);
});

for (const type of ["quorum", "classic"]) {
  test(`a full ${type} DLQ that refuses more can be read`, async (place) => {
    const channel = await declareDlq(place, {
      ...type === "quorum" ? FRAIL : { "x-queue-type": type },
      "x-max-length": 300,
      "x-overflow": "reject-publish",
    });
    const dlq = `${place.topic}.dlq`;
    // Letters that are held don't count, so it ends far over its limit.
    let held = 0;
    await channel.consume(dlq, () => held++);
    for (const from of [1, 251, 501]) {
      await addLetters(place, 250, from);
      await until("them", () => held === from + 249);
    }
    await channel.close();
    for (const _ of range(4)) assertEquals(await orderIn(place), range(750));
    assertEquals(await place.dlq().purge({ id: "1" }), 1);
    assertEquals(await place.dlq().replay(), 749);
  });
}

test("letters with a high priority are each seen once", async (place) => {
  const channel = await declareDlq(place, FRAIL);
  for (const n of range(700)) {
    const options = { messageId: `${n}`, priority: n % 3 === 0 ? 9 : 0 };
    channel.sendToQueue(`${place.topic}.dlq`, Buffer.of(), options);
  }
  await channel.waitForConfirms();
  for (const _ of range(4)) {
    assertEquals((await orderIn(place)).sort((a, b) => a - b), range(700));
  }
});

test("a source that refuses a replay leaves the letters", async (place) => {
  const channel = await declareDlq(place, FRAIL);
  const full = { maxLength: 10, overflow: "reject-publish" };
  await channel.assertQueue(place.topic, full);
  await addLetters(place, 450);
  for (const _ of range(4)) {
    await assertRejects(() => place.dlq().replay(), Error, "is full");
  }
  assertEquals(await orderIn(place), range(450).slice(10));
});

test("a reader that knows no lock sees a pass, and is seen", async (place) => {
  const channel = await declareDlq(place, FRAIL);
  const dlq = `${place.topic}.dlq`;
  await addLetters(place, 700);
  const consumers = [];
  await place.dlq().list({
    async where({ id }) {
      if (id % 100 !== 1 || id > 600) return;
      consumers.push((await channel.checkQueue(dlq)).consumerCount);
    },
  });
  assertEquals(consumers.map(Boolean), Array(6).fill(true));

  // It had found the DLQ free just before our pass began.
  const intrude = async ({ id }) => {
    if (id === "2") await channel.consume(dlq, () => {});
  };
  const intruded = () => place.dlq().purge({ where: intrude });
  await assertRejects(intruded, Error, "another reader holds");
  await channel.close();
  assertEquals((await orderIn(place)).sort((a, b) => a - b), range(700));
});

test("no verb answers while another client holds letters", async ({ stack }) => {
  const consume = (channel, dlq) => channel.consume(dlq, () => {});
  const get = (channel, dlq) => channel.get(dlq);
  const cases = [["quorum", consume], ["quorum", get], ["classic", consume]];
  await Promise.all(cases.map(async ([type, hold]) => {
    const place = stack.use(await newPlace("rabbitmq"));
    const channel = await declareDlq(place, { "x-queue-type": type });
    const dlq = `${place.topic}.dlq`;
    await addLetters(place, 3);
    await hold(channel, dlq);
    await until(
      "it",
      async () => (await channel.checkQueue(dlq)).consumerCount,
    );
    await Promise.all(
      ["status", "list", "replay", "purge"].map((verb) =>
        assertRejects(() => place.dlq()[verb](), Error, "another reader holds")
      ),
    );
    assertEquals("letters" in await countsOf(place, []), false);
    await channel.close();
    assertEquals(await orderIn(place), range(3));
  }));
});

test("a watch gives way to a reader that knows no lock", async (place) => {
  await addLetters(place, 1);
  const watch = startWatch(place);
  await watch.shows(1);
  const channel = await rawRabbit(place);
  await channel.consume(`${place.topic}.dlq`, () => {});
  await until(
    "it",
    () => watch.lines.some((l) => /another reader holds/.test(l)),
  );
  await channel.close();
  await watch.shows(2);
  assertEquals(watch.shown, [1, 1]);
});

test("a large classic DLQ keeps its order through a purge", async (place) => {
  await declareDlq(place, { "x-queue-type": "classic" });
  await addLetters(place, 3000);
  assertEquals(
    await place.dlq().purge({ where: ({ id }) => id % 4 === 0 }),
    750,
  );
  assertEquals(await orderIn(place), range(3000).filter((n) => n % 4 !== 0));
});

test("Ctrl-C lets the letters go round, and says so", async (place) => {
  await addLetters(place, 900);
  const [stop, log] = [new AbortController(), memoryLog()];
  const dlq = place.dlq({ signal: stop.signal, log });
  await assertRejects(() => dlq.list({ where: () => stop.abort() }), Error);
  assertEquals(log.lines, [
    `stopping, once the letters in ${place.topic}.dlq are back in order`,
  ]);
  assertEquals(await orderIn(place), range(900));
});

test("Ctrl-C in a replay leaves the rest untouched", async (place) => {
  await addLetters(place, 900);
  const stop = new AbortController();
  const dlq = place.dlq({
    signal: stop.signal,
    onProgress: () => stop.abort(),
  });
  assertEquals(await dlq.replay(), 200);
  const channel = await rawRabbit(place);
  const { fields, properties } = await channel.get(`${place.topic}.dlq`);
  assertEquals(
    [properties.messageId, properties.headers, fields.redelivered],
    ["201", {}, false],
  );
});

test("SIGHUP in mid-look repeats nothing, and keeps the order", async (place) => {
  await addLetters(place, 2000);
  const proxy = await startProxy(place);
  const main = ["run", "-A", "lib/service/command/main.ts"];
  const status = place.stack.use(
    new Script([...main, "rabbitmq", "status", place.topic], {
      env: { RABBITMQ_URL: proxy.url },
    }),
  );
  const BASIC_DELIVER = Buffer.from("003c003c", "hex");
  proxy.onReply = (chunk) => {
    if (!chunk.includes(BASIC_DELIVER)) return;
    proxy.onReply = () => {};
    Deno.kill(status.pid, "SIGHUP");
  };
  assertEquals(await status.exited, 1, status.output);
  assertEquals(status.matching(/^stopping, once/).length, 1, status.output);
  assertEquals(await orderIn(place), range(2000));
});

test("a look ends when the letters that it counted have gone", async (place) => {
  await addLetters(place, 900);
  const channel = await rawRabbit(place);
  const where = async ({ id }) => {
    if (id === "1") await channel.purgeQueue(`${place.topic}.dlq`);
    return true;
  };
  const listed = await place.dlq().list({ where });
  assertEquals(listed.map(({ id }) => +id), range(400));
  assertEquals(await orderIn(place), range(400).slice(200));
});

test("a renewed letter shows and replays its own headers", async (place) => {
  const channel = await declareDlq(place, QUORUM);
  const theirs = { "x-exception-message": "ECONNRESET" };
  const headers = { ...theirs, "x-pump-pass": "0b0e7a52-4c1d" };
  channel.sendToQueue(`${place.topic}.dlq`, Buffer.from("a"), { headers });
  await channel.waitForConfirms();
  for (const _ of range(2)) {
    assertEquals((await place.dlq().list()).map((l) => l.headers), [theirs]);
  }
  assertEquals(await place.dlq().replay(), 1);
  const { properties } = await channel.get(place.topic);
  const names = Object.keys(properties.headers);
  assertEquals(names.filter((n) => /^x-/.test(n)), ["x-exception-message"]);
});

test("status says why RabbitMQ dead-lettered a letter", async (place) => {
  const channel = await declareDlq(place, QUORUM);
  const [{ topic }, dlq] = [place, `${place.topic}.dlq`];
  const route = { deadLetterExchange: "", deadLetterRoutingKey: dlq };
  await channel.assertQueue(topic, route);
  channel.sendToQueue(topic, Buffer.from("a"), {
    expiration: 1,
    headers: { Theirs: "kept" },
  });
  const [{ id, headers: shown }] = await until("a letter", async () => {
    const letters = await place.dlq().list();
    return letters.length > 0 && letters;
  });
  assertEquals(shown.Theirs, "kept");
  const [{ reason, error, first }] = (await place.dlq().status()).groups;
  assertEquals([reason, error], [
    "expired",
    `RabbitMQ dead-lettered it from ${topic}`,
  ]);
  assert(Math.abs(Date.parse(first) - Date.now()) < 3_600_000);
  const { messageId, headers } = (await channel.get(dlq)).properties;
  const [{ queue, count }] = headers["x-death"];
  assertEquals([messageId, queue, count], [id, topic, 1]);
  assertEquals(headers.RejectionReason, undefined);
});

test("a watch goes on when its DLQ is made anew", async (place) => {
  await addLetters(place, 1);
  const watch = startWatch(place);
  await watch.shows(1);
  await (await rawRabbit(place)).deleteQueue(`${place.topic}.dlq`);
  await declareDlq(place, QUORUM);
  await addLetters(place, 1, 2);
  await watch.shows(2);
  assertEquals(watch.shown, [1, 2]);
});

test("a watch makes way for every verb", async (place) => {
  await addLetters(place, 5);
  const watch = startWatch(place);
  await watch.shows(5);
  const dlq = place.dlq();
  assertEquals(await dlq.replay({ id: "2" }), 1);
  assertEquals(await dlq.purge({ limit: 1 }), 1);
  assertEquals((await dlq.status()).letters, 3);
  assertEquals(await dlq.replay(), 3);
  await addLetters(place, 1, 6);
  await watch.shows(6);
  assertEquals(watch.shown, range(6));
});

test("a call waits for a watch that takes long to go round", async (place) => {
  await addLetters(place, 3);
  const stop = new AbortController();
  let isShowing = false;
  async function where({ id }) {
    isShowing = true;
    if (id === "1") await sleep(8000);
  }
  const watching = place.dlq({ signal: stop.signal }).watch(() => {}, {
    where,
  });
  await until("the watch", () => isShowing);
  assertEquals((await place.dlq().status()).letters, 3);
  stop.abort();
  await watching;
});

test("a call says that it waits for a suspended watch", async (place) => {
  await addLetters(place, 3);
  const main = ["run", "-A", "lib/service/command/main.ts"];
  const watch = place.stack.use(
    new Script([...main, "rabbitmq", "watch", place.topic]),
  );
  await watch.prints(/^dead letter/, 3);
  Deno.kill(watch.pid, "SIGSTOP");
  const log = memoryLog();
  const status = place.dlq({ log }).status();
  await until("a word", () => log.lines.length > 0)
    .finally(() => Deno.kill(watch.pid, "SIGCONT"));
  assertEquals((await status).letters, 3);
  assertEquals(log.lines.map((line) => /watch.*suspended/.test(line)), [true]);
});

for (const [kind, args] of Object.entries(KINDS)) {
  test(`${kind}: a cut in a slow replay repeats one step at most`, async (place) => {
    await declareDlq(place, args);
    await addLetters(place, 300);
    const proxy = await startProxy(place);
    const via = await place.connect({ url: proxy.url });
    const where = ({ id }) => id === "61" && proxy.reset() || id % 2 === 0;
    const dlq = via.deadLetters({ topic: place.topic, log: memoryLog() });
    await assertRejects(() => dlq.replay({ where, rate: 20 }), Error);
    const { source, letters } = await place.dlq().status();
    assert(
      source.backlog >= 30 && [300, 301].includes(source.backlog + letters),
    );
  });
}

test("a paced replay's last batch may be as small as one step", async (place) => {
  await addLetters(place, 205);
  assertEquals(await place.dlq().replay({ where: () => true, rate: 100 }), 205);
});
