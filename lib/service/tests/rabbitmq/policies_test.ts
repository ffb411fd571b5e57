// SPDX-License-Identifier: MIT

// A RabbitMQ with an operator: policies, permissions and tighter limits.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { deferMessageOnError, DontAckAction } from "../../public.ts";
import { UnreachableError } from "../../transport/public.ts";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import {
  fail,
  newPlace,
  range,
  sleep,
  until,
} from "../../../../compose/harness/place.ts";
import { OwnBroker } from "../../../../compose/harness/own-brokers.ts";
import {
  addLetters,
  countsOf,
  leakyProxy,
  orderIn,
  rabbitmqctl,
  startProxy,
} from "./tools.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";

const rabbit = new OwnBroker("rabbitmq");

Deno.test.beforeAll(async () => {
  rabbit.instance.settings = {
    max_message_size: "100000",
    channel_tick_interval: "200",
    // Or every 30 s, it would restart a vhost that a test has stopped.
    vhost_process_reconciliation_enabled: "false",
  };
  await rabbit.start();
  const policy = {
    pattern: ".*",
    "apply-to": "queues",
    definition: { "delivery-limit": 5 },
  };
  await until(
    "a policy",
    () =>
      rabbit.manage("policies/%2F/limit", policy).then(() => true, () => false),
  );
});
Deno.test.afterAll(() => rabbit[Symbol.asyncDispose]());

function test(name, body) {
  Deno.test(`rabbitmq with policies: ${name}`, async () => {
    await using place = await newPlace("rabbitmq", rabbit.address);
    await body(place);
  });
}

async function userWith(place, permissions, where = rabbit.where) {
  const name = crypto.randomUUID();
  await rabbit.manage(`users/${name}`, { password: "secret", tags: "" });
  await rabbit.manage(`permissions/%2F/${name}`, {
    configure: "^$",
    write: "^$",
    read: "^$",
    ...permissions,
  });
  return await place.connect({ url: `amqp://${name}:secret@${where}` });
}

test("the policy does drop a message that is nacked", async (place) => {
  await place.send("a");
  const channel = await rawRabbit(place);
  for (const _ of range(6)) {
    channel.nack(await until("it", () => channel.get(place.topic)));
  }
  assertEquals(await channel.get(place.topic), false);
});

test("don't-ack uses up no deliveries", async (place) => {
  await place.send("stuck", "behind");
  const receiver = await place.listen(({ body, attempt }) => {
    if (body === "stuck" && attempt < 30) throw new DontAckAction();
  }, { pause: 5 });
  await receiver.sees(31);
  assertEquals(receiver.bodies(), [...Array(30).fill("stuck"), "behind"]);
});

test("with deliveryLimit, the consumer timeout loses nothing", async (place) => {
  const args = { "x-queue-type": "quorum", "x-consumer-timeout": 300 };
  await (await rawRabbit(place)).assertQueue(place.topic, { arguments: args });
  await place.send("stuck");
  let stuck = true;
  const receiver = await place.listen(
    () => stuck && Promise.reject(new DontAckAction()),
    { deliveryLimit: 5 },
  );
  await receiver.logs(/^reconnecting.*raise consumer_timeout/, 6);
  await receiver.logs(/^moved .* used 3 of its delivery limit of 5/, 2);
  await until("it", () => receiver.seen.at(-1).envelope.deliveries >= 7);
  stuck = false;
  await place.send("next");
  await until("the next", () => receiver.bodies().includes("next"));
});

test("deliveryLimit holds on our own queue too", async (place) => {
  await place.send("stuck");
  for (const n of range(8)) {
    const stuck = () => Promise.reject(new DontAckAction());
    const receiver = await place.listen(stuck, { deliveryLimit: 5 });
    await receiver.sees(1);
    await receiver.stop();
    assertEquals(receiver.seen[0].envelope.deliveries, n);
  }
});

test("looking uses up no deliveries, with a lock or without", async (place) => {
  await addLetters(place, 5);
  const via = await userWith(place, { read: ".*", write: ".*" });
  const lockless = via.deadLetters({ topic: place.topic });
  for (const _ of range(6)) {
    assertEquals((await place.letters(5, { quiet: 50 })).length, 5);
    const absent = () => place.dlq().replay({ id: "9" });
    await assertRejects(absent, Error, "has the id");
    await Promise.all(
      range(3).map(() =>
        lockless.list().catch((e) =>
          assertMatch(e.message, /^another reader holds/)
        )
      ),
    );
  }
  assertEquals((await orderIn(place)).sort(), range(5));
});

test("a user who may only read takes no letter", async (place) => {
  await addLetters(place, 3);
  const via = await userWith(place, { read: ".*" });
  const dlq = via.deadLetters({ topic: place.topic, log: memoryLog() });
  for (const _ of range(2)) {
    for (
      const call of [dlq.list, dlq.status, dlq.replay, () => dlq.watch(fail)]
    ) {
      await assertRejects(call, Error, "the write permission on amq.default");
    }
  }
  assertEquals(await dlq.purge({ limit: 1 }), 1);
  const channel = await rawRabbit(place);
  const { fields } = await channel.get(`${place.topic}.dlq`, { noAck: true });
  assertEquals([fields.redelivered, fields.messageCount], [false, 1]);

  // A classic queue counts no deliveries, so there is nothing to publish.
  await channel.deleteQueue(`${place.topic}.dlq`);
  await channel.assertQueue(`${place.topic}.dlq`);
  await addLetters(place, 3);
  for (const _ of range(2)) assertEquals((await dlq.status()).letters, 3);
});

test("status works for a user who may read only the DLQ", async (place) => {
  await (await place.listen(() => {}, { delays: [1000] })).stop();
  await addLetters(place, 3);
  const via = await userWith(place, { read: "dlq$", write: "amq.default" });
  const dlq = via.deadLetters({ topic: place.topic, delays: [1000] });
  const { source, waiting, letters } = await dlq.status();
  assertEquals(
    [source, waiting, letters],
    [{ backlog: 0, receivers: 0 }, [{ delay: 1000, count: 0 }], 3],
  );
});

const raiseAlarm = () =>
  rabbitmqctl(rabbit, "set_disk_free_limit", "1000000GB");
const clearAlarm = () => rabbitmqctl(rabbit, "set_disk_free_limit", "1");

/** Lists 700 letters, and raises the alarm at the first. */
async function listIntoAlarm(place) {
  await addLetters(place, 700);
  const log = memoryLog();
  const where = ({ id }) => id !== "1" || raiseAlarm().then(() => true);
  const listed = place.dlq({ log }).list({ where }).catch((error) => error);
  await until("a pause", () => /^paused: .* alarm/.test(log.lines[0]));
  return { listed, lines: log.lines };
}

test("a look waits out a short alarm, and repeats nothing", async (place) => {
  await using alarm = new AsyncDisposableStack();
  alarm.defer(clearAlarm);
  const { listed } = await listIntoAlarm(place);
  await alarm.disposeAsync();
  assertEquals((await listed).map(({ id }) => +id), range(700));
  assertEquals(await orderIn(place), range(700));
});

test("an alarm is named, loses no letter, and holds no socket", async (place) => {
  await using other = await newPlace("rabbitmq", rabbit.address);
  await addLetters(place, 5);
  const proxy = await startProxy(place);
  const via = await place.connect({ url: proxy.url });
  await via.send(place.topic, { body: "before" });
  await using alarm = new AsyncDisposableStack();
  alarm.defer(clearAlarm);
  const { listed, lines } = await listIntoAlarm(other);

  const sending = place.send("late").catch((error) => error.message);
  const remedy = /alarm \(low on disk\).*free disk space/;
  for (const _ of range(7)) {
    assertMatch(
      (await assertRejects(() => orderIn(place), Error)).message,
      remedy,
    );
  }
  assertEquals((await countsOf(place)).letters, 5);
  assertEquals(await place.dlq().purge({ limit: 1 }), 1);
  const cut = assertRejects(
    () => via.send(place.topic, { body: "blocked" }),
    Error,
  );
  assertMatch(await sending, remedy);
  await Promise.all([via.close(), cut]);
  await until("no socket", () => proxy.open.size === 0);

  assertMatch((await listed).message, remedy);
  assertMatch(lines.join("\n"), /up to \d+ letters may be repeated.*\n.*order/);

  await alarm.disposeAsync();
  assertEquals(await orderIn(place), [2, 3, 4, 5]);
  const order = await orderIn(other);
  assertEquals(new Set(order).size, 700);
  assert(order.length <= 700 + +lines[1].match(/\d+/)[0]);
});

test("a vhost that is down, or a login that fails, is waited for", async (place) => {
  const name = place.topic;
  const user = (password) =>
    rabbit.manage(`users/${name}`, { password, tags: "" });
  await user("secret");
  await rabbit.manage(`vhosts/${name}`, {});
  const all = { configure: ".*", write: ".*", read: ".*" };
  await rabbit.manage(`permissions/${name}/${name}`, all);
  const proxy = await startProxy(place);
  const { host } = new URL(proxy.url);
  const via = await place.connect({
    url: `amqp://${name}:secret@${host}/${name}`,
  });
  const receiver = await place.listen(() => {}, { via });

  const stop = `rabbit_vhost_sup_sup:stop_and_delete_vhost(<<"${name}">>).`;
  await rabbitmqctl(rabbit, "eval", stop);
  await receiver.logs(/^reconnecting.*virtual host/, 2);
  await rabbitmqctl(rabbit, "restart_vhost", "--vhost", name);
  await receiver.logs(/^waiting/, 2);

  await user("changed");
  proxy.reset();
  await receiver.logs(/^reconnecting.*password/);
  await rabbit.manage(`permissions/${name}/${name}`, { ...all, read: "^$" });
  await user("secret");
  await receiver.logs(/^reconnecting.*read access/);
  await rabbit.manage(`permissions/${name}/${name}`, all);
  await receiver.logs(/^waiting/, 3);
  await via.send(place.topic, { body: "a" });
  await receiver.sees(1);
});

test("a wrong login or vhost fails the first connect", async (place) => {
  const wrong = {
    "check the user name and the password": `amqp://guest:no@${rabbit.where}`,
    "the virtual host doesn't exist": `${place.options.url}/nowhere`,
  };
  for (const [said, url] of Object.entries(wrong)) {
    const error = await assertRejects(
      () => place.connect({ url }),
      Error,
      said,
    );
    assert(!(error instanceof UnreachableError));
  }
});

test("the permissions that the manual lists are enough", async (place) => {
  const ours = `^${place.topic}(\\.dlq(\\.lock)?|\\.retry\\.\\d+)?$`;
  const via = await userWith(place, {
    configure: ours,
    read: ours,
    write: "^amq\\.default$",
  });
  const receiver = await place.listen(deferMessageOnError(fail), { via });
  await via.send(place.topic, { body: "a" });
  await receiver.logs(/^rejected/);
  assertEquals(
    await via.deadLetters({ topic: place.topic, log: memoryLog() }).replay(),
    1,
  );
});

test("without configure, it says what to create, and then works", async (place) => {
  const { topic } = place;
  const via = await userWith(place, {
    read: `^${topic}`,
    write: "^amq\\.default$",
  });
  await assertRejects(
    () => via.send(topic, { body: "a" }),
    Error,
    "Have these created",
  );
  const { message } = await assertRejects(
    () => place.start(fail, { via }).done,
    Error,
  );
  const channel = await rawRabbit(place);
  const wanted = [...message.matchAll(/(\S+) ({.*?})/g)];
  assertEquals(
    wanted.map(([, name]) => name),
    ["", ".dlq", ".retry.200"].map((s) => topic + s),
  );
  for (const [, name, json] of wanted) {
    await channel.assertQueue(name, { arguments: JSON.parse(json) });
  }

  const receiver = await place.listen(deferMessageOnError(fail), { via });
  await via.send(topic, { body: "a" });
  await receiver.logs(/^rejected/);
  const dlq = via.deadLetters({ topic, log: memoryLog() });
  assertEquals([(await dlq.list()).length, await dlq.replay()], [1, 1]);
});

test("without write, the refusal names what is refused", async (place) => {
  await place.send("a");
  const via = await userWith(place, { read: ".*" });
  const { message } = await assertRejects(
    () => via.send(place.topic, { body: "b" }),
    Error,
    place.topic,
  );
  assertMatch(message, /write access to exchange 'amq.default'.*refused/);
});

test("only a lone receiver takes a place under max-queues", async (place) => {
  const vhost = place.topic;
  await rabbit.manage(`vhosts/${vhost}`, {});
  const all = { configure: ".*", write: ".*", read: ".*" };
  await rabbit.manage(`permissions/${vhost}/guest`, all);
  // A source, its DLQ, its wait queue, and one more.
  await rabbit.manage(`vhost-limits/${vhost}/max-queues`, { value: 4 });
  const url = `${rabbit.address.url}/${vhost}`;
  await using limited = await newPlace("rabbitmq", { url });
  const signs = async () =>
    (await rabbitmqctl(rabbit, "list_queues", "--vhost", vhost, "name"))
      .split("\n").filter((name) => name.includes(".receiver.")).length;

  const fleet = await Promise.all(range(4).map(() => limited.listen()));
  await until("no sign", async () => await signs() === 0);
  await limited.broker.send("another", { body: "a" });
  await (await rawRabbit(limited)).deleteQueue("another");
  await Promise.all(fleet.slice(1).map((receiver) => receiver.stop()));
  await until("the last one's sign", async () => await signs() === 1);
});

test("a ping that is refused is not repeated", async (place) => {
  const proxy = leakyProxy(place);
  await proxy.open();
  await (await place.listen()).stop(); // It takes write to make a wait queue.
  const noWrite = { configure: ".*", read: ".*" };
  const via = await userWith(place, noWrite, proxy.url.host);
  const log = join(rabbit.instance.folder, "output.log");
  const refusals = () =>
    readFileSync(log, "utf8").split("write access to exchange").length;
  const receiver = await place.listen(() => {}, { via });
  const before = refusals();
  const closeOrphans = proxy.reset();
  await place.send(1, 2, 3);
  await receiver.logs(/^to keep the order/);
  await sleep(1500);
  closeOrphans();
  await receiver.sees(3);
  assertEquals(receiver.bodies(), ["1", "2", "3"]);
  await until("the refusal", () => refusals() > before);
  assertEquals(refusals(), before + 1);
});

test("a body over a lower limit fails alone", async (place) => {
  const bodies = [...range(20).map(String), "x".repeat(200_000), "last"];
  const results = await Promise.allSettled(
    bodies.map((body) => place.broker.send(place.topic, { body })),
  );
  assertEquals(results.flatMap(({ reason }, i) => reason ? [i] : []), [20]);
  assertMatch(
    results[20].reason.message,
    /larger than configured max size 100000/,
  );
  const receiver = await place.listen();
  await until("all", () => new Set(receiver.bodies()).size === 21);
  assert(receiver.bodies().includes("last"));
});
