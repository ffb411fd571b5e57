// SPDX-License-Identifier: MIT

// Three Kafka nodes: replicas, a lost disk, a leaderless neighbour, and ACLs.

import { createConnection } from "node:net";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import kafkajs from "kafkajs";
import {
  DeferMessageAction,
  deferMessageOnError,
  RejectMessageAction,
} from "../../public.ts";
import { memoryLog, text } from "../../../../compose/harness/fakes.ts";
import {
  fail,
  greeting,
  newPlace,
  range,
  sleep,
  until,
} from "../../../../compose/harness/place.ts";
import { startCluster } from "../../../../compose/harness/own-brokers.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";

let cluster;
Deno.test.beforeAll(async () => void (cluster = await startCluster()));
Deno.test.afterAll(() => cluster?.[Symbol.asyncDispose]());

function test(name, body) {
  Deno.test(`kafka cluster: ${name}`, async () => {
    await using place = await newPlace("kafka", cluster.address);
    await body(place, await rawKafka(place));
  });
}

const partitionsOf = async ({ admin }, topic) =>
  (await admin.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions;

const { AclOperationTypes: CAN, AclResourceTypes: ON, ResourcePatternTypes } =
  kafkajs;

/** Each grant is a kind of resource, a name or prefix*, and its operations. */
async function userWith(place, { admin }, user, ...grants) {
  const acl = grants.flatMap(([kind, name, ...operations]) =>
    operations.map((operation) => ({
      resourceType: ON[kind],
      resourceName: name.replace("*", ""),
      resourcePatternType:
        ResourcePatternTypes[name.endsWith("*") ? "PREFIXED" : "LITERAL"],
      principal: `User:${user}`,
      host: "*",
      operation: CAN[operation],
      permissionType: kafkajs.AclPermissionTypes.ALLOW,
    }))
  );
  await admin.createAcls({ acl });
  // Each node hears of ACLs and of topics in the order that they were made.
  const marker = `${place.topic}-${crypto.randomUUID()}`;
  await (await rawKafka(place)).create(marker, {}, { numPartitions: 3 });
  return await place.connect(cluster.addressFor(user));
}

test("the ACLs that the manual lists are enough", async (place, raw) => {
  const { topic } = place;
  const group = `g-${topic}`;
  await raw.create(topic, {}, { replicationFactor: 3 });
  const via = await userWith(
    place,
    raw,
    "app1",
    ["TOPIC", topic, "READ", "DESCRIBE_CONFIGS"],
    [
      "TOPIC",
      `${group}.*`,
      "READ",
      "WRITE",
      "DELETE",
      "CREATE",
      "DESCRIBE_CONFIGS",
    ],
    ["GROUP", group, "READ"],
    ["GROUP", `${group}.dlq.lock`, "READ"],
  );
  const receiver = await place.listen(deferMessageOnError(fail), {
    via,
    group,
  });
  await place.send("a");
  await receiver.logs(/^rejected/);
  const log = memoryLog();
  const dlq = via.deadLetters({ topic, group, log });
  assertEquals(await dlq.replay(), 1);
  await receiver.logs(/^rejected/, 2);
  const { letters, waiting } = await dlq.status();
  assertEquals([letters, waiting.map(({ delay }) => delay)], [1, [0, 200]]);
  assertEquals([(await dlq.list()).length, await dlq.purge()], [1, 1]);
  await receiver.stop();
  const retries = () => raw.size(`${group}.retry.200`);
  await until("the trim", async () => (await retries()).low === 2);
  assertEquals((await retries()).high, 2);
  assertEquals(
    [...receiver.lines, ...log.lines].filter((l) => /author|reconn/i.test(l)),
    [],
  );
  const refused = await assertRejects(
    () => via.send(topic, { body: "b" }),
    Error,
  );
  assertMatch(
    refused.message,
    new RegExp(`Not authorized.*\\(Produce on ${topic}\\)`),
  );
});

test(
  "without Create, it says what to create, and then works",
  async (place, raw) => {
    const { topic } = place;
    await raw.create(topic, {}, { replicationFactor: 3 });
    const via = await userWith(place, raw, "app2", [
      "TOPIC",
      `${topic}*`,
      "READ",
      "WRITE",
    ], ["GROUP", `${topic}*`, "READ"]);
    const wanted = ["dlq", "retry.0", "retry.200"].map((s) => `${topic}.${s}`);
    const { message } = await assertRejects(
      () => place.start(fail, { via }).done,
      Error,
      wanted.join(", "),
    );
    assertMatch(
      message,
      /replication factor 3 and cleanup.policy=delete, retention.ms=-1/,
    );
    for (const name of wanted) {
      await raw.create(name, {}, {
        replicationFactor: 3,
      });
    }
    const receiver = await place.listen(deferMessageOnError(fail), { via });
    for (const id of ["a", "b"]) await via.send(topic, { id, body: id });
    await receiver.logs(/^rejected/, 2);
    await receiver.stop();
    await receiver.logs(
      /^finished retries are not deleted: .*DeleteRecords on .*retry.200/,
    );

    // Without Delete, letters still leave the DLQ, and it doesn't grow.
    const log = memoryLog();
    const dlq = via.deadLetters({ topic, log });
    await assertRejects(
      () => dlq.replay({ id: "a" }),
      Error,
      `${topic}.dlq.settled`,
    );
    assertEquals((await raw.size(`${topic}.retry.0`)).high, 0);
    await raw.create(`${topic}.dlq.settled`, {}, { replicationFactor: 3 });
    assertEquals([
      await dlq.replay({ id: "a" }),
      await dlq.purge(),
      await dlq.list(),
    ], [1, 1, []]);
    assertEquals(await raw.size(`${topic}.dlq`), { low: 0, high: 2 });
    assertMatch(
      log.lines.join("\n"),
      /the Delete ACL.*DeleteRecords on \S+\.dlq/,
    );
  },
);

test("a refusal names the group or the topic", async (place, raw) => {
  const { topic } = place;
  await (await place.listen()).stop();
  const start = (via) => () => place.start(fail, { via }).done;
  const noGroup = await userWith(place, raw, "app3", [
    "TOPIC",
    `${topic}*`,
    "READ",
  ]);
  await assertRejects(
    start(noGroup),
    Error,
    `the Read ACL on the consumer group ${topic}`,
  );
  const letters = noGroup.deadLetters({ topic });
  assertEquals(await letters.list(), []);
  await assertRejects(
    () => letters.status(),
    Error,
    `the Read ACL on the consumer group ${topic}`,
  );
  const noRead = await userWith(
    place,
    raw,
    "app4",
    ["TOPIC", `${topic}.*`, "READ"],
    ["TOPIC", topic, "DESCRIBE"],
    ["GROUP", topic, "READ"],
  );
  await assertRejects(start(noRead), Error, ` on ${topic})`);
  const purge = () => noRead.deadLetters({ topic }).purge();
  await assertRejects(purge, Error, `consumer group ${topic}.dlq.lock`);
  // A DLQ that an ACL hides is not said to be missing.
  const hidden = noRead.deadLetters({ topic: `other-${topic}` });
  await assertRejects(() => hidden.list(), Error, `on other-${topic}.dlq)`);
});

test(
  "a DLQ with one replica beside a replicated source is refused",
  async (place, raw) => {
    await place.send("a");
    await raw.create(`${place.topic}.dlq`);
    await assertRejects(
      () => place.start().done,
      Error,
      "dlq could lose messages: give it 3 replicas",
    );
  },
);

test("so is one that needs fewer replicas in sync", async (place, raw) => {
  const dlq = `${place.topic}.dlq`;
  await place.send("a");
  await raw.create(dlq, { "min.insync.replicas": "1" }, {
    replicationFactor: 3,
  });
  await assertRejects(
    () => place.start().done,
    Error,
    "dlq could lose messages: set its min.insync.replicas to 2",
  );
});

test("a node loses its disk, and no copy is lost", async (place, raw) => {
  const { topic } = place;
  const more = { delays: [200], concurrency: 10 };
  await using sampled = await newPlace("kafka", cluster.address);
  await raw.create(sampled.topic, { "min.insync.replicas": "2" }, {
    numPartitions: 3,
    replicationFactor: 3,
  });
  const sample = sampled.task("reject:receive");
  const first = await place.listen(({ body }) => {
    throw body % 2 ? new RejectMessageAction() : new DeferMessageAction();
  }, { ...more, delays: [20_000] });
  for (const n of range(120)) await place.broker.send(topic, { body: `${n}` });
  for (const n of range(30)) {
    await sampled.broker.send(sampled.topic, { body: greeting(5 * n) });
  }
  await Promise.all([
    first.logs(/^(rejected|deferred)/, 120),
    sample.prints(/^rejected/, 30),
  ]);
  await Promise.all([first.stop(), sample.stop()]);
  for (
    const name of [
      topic,
      `${topic}.dlq`,
      `${topic}.retry.20000`,
      `${sampled.topic}.dlq`,
    ]
  ) {
    assert(
      (await partitionsOf(raw, name)).every(({ replicas }) =>
        replicas.length === 3
      ),
    );
    assertEquals(await raw.setting(name, "min.insync.replicas"), "2");
  }

  // While the node is away, its one-replica topics have no leader.
  const lonely = `lonely-${topic}`;
  await raw.create(lonely, {}, {
    replicaAssignment: [{ partition: 0, replicas: [3] }],
  });
  await place.broker.send(lonely, { body: "a" });
  await cluster.nodes[2].stop({ wipe: true });
  await using other = await newPlace("kafka", cluster.address);
  const receiver = await other.listen();
  await place.broker.send(other.topic, { body: "unrelated" });
  await receiver.sees(1);
  await receiver.stop();

  await cluster.nodes[2].start();
  const second = await place.listen(() => {}, more);
  await until("the retries", () => new Set(second.bodies()).size === 60);
  const dead = (await place.dlq().list()).map(({ body }) => text(body));
  assertEquals(new Set([...second.bodies(), ...dead]).size, 120);
  assertEquals((await sampled.dlq().list()).length, 30);
});

test(
  "a batch whose partition moves in mid-send is stored whole",
  async (place, raw) => {
    const { topic } = place;
    const assign = (...nodes) =>
      nodes.map((node, partition) => ({ partition, replicas: [node] }));
    await raw.create(topic, {}, { replicaAssignment: assign(1, 2) });
    await place.broker.send(topic, { body: "0" }); // Now it knows the leaders.
    await raw.admin.alterPartitionReassignments({
      topics: [{ topic, partitionAssignment: assign(1, 1) }],
    });
    await until(
      "the move",
      async () =>
        (await partitionsOf(raw, topic)).every(({ replicas }) =>
          `${replicas}` === "1"
        ),
    );
    await sleep(1000); // For every node to hear of it.

    // Node 1 takes its half. Node 2 refuses, and its half is now node 1's too.
    await Promise.all(
      range(20).map((n) =>
        place.broker.send(topic, { body: `${n}`, key: `${n}` })
      ),
    );
    await using fresh = await newPlace("kafka", cluster.address);
    const receiver = await fresh.listen(() => {}, { topic });
    await until("all 21", () => new Set(receiver.bodies()).size === 21);
  },
);

test(
  "a write that fails after its retry has worked costs no later send",
  async (place, raw) => {
    const { topic } = place;
    const assign = (...nodes) =>
      nodes.map((node, partition) => ({ partition, replicas: [node] }));
    await raw.create(topic, {}, { replicaAssignment: assign(1, 2) });
    const held = new Map(); // For each node's port, the socket of a held write.
    let holding = false;
    function socketFactory({ host, port, onConnect }) {
      const socket = createConnection({ host, port }, onConnect);
      const write = socket.write.bind(socket);
      socket.write = (request) => {
        const isProduce = request.readInt16BE(4) === 0;
        if (holding && isProduce) held.set(port, socket);
        else write(request);
      };
      return socket;
    }
    const createPartitioner = () => ({ message }) => +`${message.key}`;
    const producer = { createPartitioner };
    const via = await place.connect({ socketFactory, producer });
    const sendToBoth = (name) =>
      Promise.all(
        ["0", "1"].map((key) => via.send(topic, { key, body: name + key })),
      );
    const reset = (node) =>
      held.get(cluster.nodes[node - 1].instance.port).destroy(new Error("cut"));
    await sendToBoth("a");

    holding = true;
    const sent = sendToBoth("b");
    await until("both writes", () => held.size === 2);
    holding = false;
    await raw.admin.alterPartitionReassignments({
      topics: [{ topic, partitionAssignment: assign(1, 3) }],
    });
    await until("the move", async () => {
      const moved = (await partitionsOf(raw, topic)).find((p) => p.partitionId);
      return `${moved.replicas}` === "3";
    });
    reset(1); // The retry goes to node 3, while node 2's write is still open.
    await using fresh = await newPlace("kafka", cluster.address);
    const receiver = await fresh.listen(() => {}, { topic });
    await receiver.sees(3);
    reset(2);
    await sent;
    for (const name of ["c", "d"]) await sendToBoth(name);
    await until(
      "the last",
      () => receiver.bodies().filter((b) => b[0] === "d").length === 2,
    );
    assertEquals(receiver.bodies().sort().join(" "), "a0 a1 b0 b1 c0 c1 d0 d1");
  },
);

test("a node is killed under load, and a receiver loses nothing", async (place) => {
  const [handled, busy, clashes] = [new Set(), new Set(), []];
  const receiver = await place.listen(async ({ body, attempt }) => {
    if (busy.has(body % 90)) clashes.push(body);
    busy.add(body % 90);
    await sleep(5);
    busy.delete(body % 90);
    if (body % 10 === 0) throw new RejectMessageAction();
    if (body % 7 === 0 && attempt === 1) throw new DeferMessageAction();
    handled.add(+body);
  }, { concurrency: 50 });
  const numbers = range(3000);
  async function sendAll() {
    for (let i = 0; i < numbers.length; i += 30) {
      await Promise.all(
        numbers.slice(i, i + 30).map((n) => {
          const send = () =>
            place.broker.send(place.topic, { body: `${n}`, key: `${n % 90}` });
          return until(
            "a confirm",
            () => send().catch(() => sleep(200)),
            120_000,
          );
        }),
      );
      await sleep(30);
    }
  }
  await Promise.all([
    sendAll(),
    receiver.sees(500).then(() => cluster.nodes[1].kill()),
  ]);
  await until("every message", () => handled.size === 2700, 120_000);
  await until("every letter", async () => {
    const letters = await place.dlq().list();
    return new Set(letters.map(({ body }) => text(body))).size === 300;
  });
  assertEquals(clashes, []);
});
