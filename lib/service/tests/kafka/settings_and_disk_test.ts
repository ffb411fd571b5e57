// SPDX-License-Identifier: MIT

// A broker's settings and its disk: logins, TLS, limits, compaction and damage.

import { execFileSync } from "node:child_process";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { createConnection } from "node:net";
import { join } from "node:path";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { javaFor } from "../../../../compose/brokers/java.ts";
import { freePort } from "../../../../compose/brokers/ports.ts";
import { DontAckAction } from "../../public.ts";
import { UnreachableError } from "../../transport/session.ts";
import { connectTo } from "../../../../compose/harness/connect.ts";
import { memoryLog, text } from "../../../../compose/harness/fakes.ts";
import {
  newPlace,
  range,
  sleep,
  until,
} from "../../../../compose/harness/place.ts";
import { proxied } from "./proxy.ts";
import { commitOf, named, write } from "./records.ts";
import { OwnBroker } from "../../../../compose/harness/own-brokers.ts";
import {
  createPartitioner,
  rawKafka,
} from "../../../../compose/harness/raw.ts";

const sasl = { mechanism: "plain", username: "app", password: "secret" };
let broker, ca, at;

Deno.test.beforeAll(async () => {
  broker = new OwnBroker("kafka");
  const { folder, secondPort } = broker.instance;
  const [java] = await javaFor("kafka");
  const keystore = join(folder, "keys.p12");
  const keytool = (flags) =>
    execFileSync(java.replace(/java$/, "keytool"), [
      ...`${flags} -alias broker -storepass secret`.split(" "),
      ...["-keystore", keystore],
    ], { encoding: "utf8", stdio: "pipe" });
  keytool("-genkeypair -keyalg EC -dname CN=broker -ext SAN=ip:127.0.0.1");
  ca = keytool("-exportcert -rfc");

  const free = () => `127.0.0.1:${freePort()}`;
  at = { PLAINTEXT: broker.where, LOGIN: free(), SSL: free(), MUTUAL: free() };
  const listeners = Object.entries(at).map((pair) => pair.join("://")).join();
  broker.instance.settings = {
    "listeners": `${listeners},CONTROLLER://127.0.0.1:${secondPort}`,
    "advertised.listeners": listeners,
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT," +
      "PLAINTEXT:PLAINTEXT,LOGIN:SASL_PLAINTEXT,SSL:SSL,MUTUAL:SSL",
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.login.plain.sasl.jaas.config":
      'org.apache.kafka.common.security.plain.PlainLoginModule required user_app="secret";',
    "listener.name.mutual.ssl.client.auth": "required",
    "ssl.keystore.type": "PKCS12",
    "ssl.keystore.location": "keys.p12",
    "ssl.keystore.password": "secret",
    "ssl.truststore.type": "PKCS12",
    "ssl.truststore.location": "keys.p12",
    "ssl.truststore.password": "secret",
    "quota.window.num": "2",
    "offset.metadata.max.bytes": "200",
    "log.cleaner.backoff.ms": "100",
    "log.cleaner.dedupe.buffer.size": `${2 ** 22}`,
  };
  await broker.start();
});
Deno.test.afterAll(() => broker?.[Symbol.asyncDispose]());

async function setQuota(clientId, quota) {
  const [java, ...jvm] = await javaFor("kafka", "-XX:TieredStopAtLevel=1");
  execFileSync(java, [
    ...[...jvm, "kafka.admin.ConfigCommand"],
    ...["--bootstrap-server", broker.where],
    ...["--alter", "--entity-type", "clients", "--entity-name", clientId],
    ...["--add-config", quota],
  ], { stdio: "pipe" });
}

function test(name, body) {
  Deno.test(`kafka of our own: ${name}`, async () => {
    await using place = await newPlace("kafka", broker.address);
    await body(place, await rawKafka(place));
  });
}

test("a broker that wants a login or TLS, or refuses ours, says so", async () => {
  const cases = [
    ["LOGIN", {}, /wants a login: give the sasl option/],
    [
      "LOGIN",
      { sasl: { ...sasl, password: "hunter2" } },
      /Invalid username or/,
    ],
    [
      "LOGIN",
      { sasl: { ...sasl, mechanism: "scram-sha-256" } },
      /no SASL login by scram/,
    ],
    ["PLAINTEXT", { sasl }, /leave out the sasl option/],
    ["PLAINTEXT", { ssl: true }, /leave out the ssl option/],
    ["SSL", {}, /wants TLS: give the ssl option/],
    ["SSL", { ssl: true }, /TLS failed: .*Check ca/],
    ["MUTUAL", { ssl: { ca } }, /TLS failed: .*cert and key/],
  ];
  for (const [listener, options, said] of cases) {
    const connect = () =>
      connectTo("kafka", { brokers: [at[listener]], ...options });
    const error = await assertRejects(connect, Error);
    assertMatch(error.message, said);
    assert(!(error instanceof UnreachableError), error.message);
    assert(!error.message.includes("hunter2"));
  }
  for (
    const [listener, options] of [["LOGIN", { sasl }], ["SSL", { ssl: { ca } }]]
  ) {
    await using kafka = await connectTo("kafka", {
      brokers: [at[listener]],
      ...options,
    });
    await kafka.send("let-in", { body: "a" });
  }
  const nobody = {
    brokers: [`127.0.0.1:${freePort()}`],
    retry: { retries: 0 },
  };
  await assertRejects(() => connectTo("kafka", nobody), UnreachableError);
});

test("a getter supplies a rotated password or certificate at each new connection", async (place) => {
  // The broker's secrets stay as they are, so ours go stale and are then renewed.
  let isStale = false;
  const rotating = {
    LOGIN: {
      sasl: {
        mechanism: "plain",
        username: "app",
        get password() {
          return isStale ? "stale" : sasl.password;
        },
      },
    },
    SSL: {
      ssl: {
        get ca() {
          return isStale ? undefined : ca;
        },
      },
    },
  };
  for (const [listener, options] of Object.entries(rotating)) {
    const retry = { retries: 0 };
    const via = await place.connect({
      brokers: [at[listener]],
      retry,
      ...options,
    });
    // The first send to a topic opens a connection, to declare it.
    const send = (id) => via.send(`${place.topic}.${id}`, { id, body: id });
    isStale = true;
    await assertRejects(() => send("stale"), Error);
    isStale = false;
    assertEquals(await send("renewed"), "renewed");
  }
});

test("a connection that breaks during the login is no refusal", async (place) => {
  const login = { ...broker.address, brokers: [at.LOGIN], sasl };
  await using inside = await newPlace("kafka", login);
  const { proxy, via } = await proxied(inside);
  const receiver = await place.listen(() => {}, { via });
  const SASL_AUTHENTICATE = 36;
  proxy.onRequest = (chunk, socket) => {
    if (chunk.readInt16BE(4) === SASL_AUTHENTICATE) socket.resetAndDestroy();
  };
  proxy.reset();
  await receiver.logs(/^reconnecting.*SASL/);
  proxy.onRequest = () => {};
  await place.send("a");
  await receiver.sees(1);
});

test(
  "a batch that compaction has emptied holds up nobody",
  async (place, raw) => {
    const { topic } = place;
    const dlq = `${topic}.g.dlq`;
    const settings = {
      "cleanup.policy": "compact",
      "segment.ms": "50",
      "min.cleanable.dirty.ratio": "0",
    };
    const first = raw.kafka.producer({ idempotent: true, createPartitioner });
    await first.connect();
    place.stack.defer(() => first.disconnect());
    const keyed = (name) =>
      range(5).map((n) => ({ key: `${n}`, value: `${name} ${n}` }));
    // Kafka keeps an idempotent producer's last batch, even with no records.
    for (const name of [topic, dlq]) {
      await raw.create(name, settings, { numPartitions: 1 });
      await first.send({ topic: name, messages: keyed("old") });
      await raw.producer.send({ topic: name, messages: keyed("new") });
    }
    // Each fetch then has one batch, as it has at the end of a segment.
    const via = await place.connect({ consumer: { maxBytesPerPartition: 1 } });
    const letters = async () =>
      (await place.dlq({ group: `${topic}.g` }).list()).map((l) =>
        text(l.body)
      );
    await until("the cleaner", async () => {
      for (const name of [topic, dlq]) {
        await raw.producer.send({
          topic: name,
          messages: [{ key: "roll", value: "" }],
        });
      }
      await sleep(200);
      const receiver = await place.listen(() => {}, {
        via,
        group: crypto.randomUUID(),
      });
      await until("the new", () => receiver.bodies().includes("new 5"));
      await receiver.stop();
      const firsts = [receiver.bodies()[0], (await letters())[0]];
      return firsts.every((body) => body === "new 1");
    });
    assertEquals((await letters()).slice(0, 5), named("new", 5));
  },
);

test(
  "a partition that has lag and doesn't move is logged",
  async (place, raw) => {
    const { topic } = place;
    const receiver = await place.listen();
    const producer = raw.kafka.producer({
      transactionalId: topic,
      transactionTimeout: 600_000,
      idempotent: true,
      createPartitioner,
    });
    await producer.connect();
    place.stack.defer(() => producer.disconnect());
    const transaction = await producer.transaction();
    await transaction.send({ topic, messages: [{ partition: 1, value: "a" }] });
    const said =
      /partition 1, has not moved from offset 0 in 30 s.*transaction/;
    await until("the line", () => said.test(receiver.lines.join()), 120_000);
    await transaction.commit();
    await receiver.sees(1);
    assertEquals(receiver.lines.slice(2).length, 1); // After it began to wait.
  },
);

test(
  "a log that is lost takes with it what was settled",
  async (place, raw) => {
    const { topic } = place;
    await raw.create(topic, {}, { numPartitions: 1 });
    await write(place, topic, named("old", 1500));
    const groups = [`${topic}.running`, `${topic}.stopped`];
    function handler({ body }) {
      if (body === "old 501") throw new DontAckAction();
    }
    const listen = (group) => place.listen(handler, { group, concurrency: 10 });
    const [running, stopped] = await Promise.all(groups.map(listen));
    for (const group of groups) {
      await until("the commit", async () => {
        const { offset, metadata } = await commitOf(raw, group, topic);
        return offset === "500" && metadata.startsWith("settled:1,999;");
      });
    }
    await stopped.stop();

    await broker.stop();
    rmSync(join(broker.instance.folder, "data", `${topic}-0`), {
      recursive: true,
    });
    await broker.start();
    await write(place, topic, named("new", 2000));
    for (const receiver of [running, await listen(groups[1])]) {
      const fresh = () =>
        new Set(receiver.bodies().filter((b) => /^new/.test(b)));
      await until("every new record", () => fresh().size === 2000);
    }
  },
);

test("a batch with a flipped byte is refused", async (place, raw) => {
  const { topic } = place;
  for (const name of [topic, `${topic}.dlq`]) {
    await raw.create(name, {}, { numPartitions: 1 });
    await write(place, name, ["amount=5", "amount=100"], { batch: 1 });
    const folder = join(broker.instance.folder, "data", `${name}-0`);
    const segment = join(folder, `${"0".repeat(20)}.log`);
    const bytes = readFileSync(segment);
    bytes.write("amount=900", bytes.indexOf("amount=100"));
    writeFileSync(segment, bytes, { flag: "r+" });
  }
  const said = (name) => `offset 1 of ${name}, partition 0: it is corrupt`;
  const receiver = place.start();
  await assertRejects(() => receiver.done, Error, said(topic));
  assert(!receiver.bodies().includes("amount=900"));
  await assertRejects(() => place.dlq().list(), Error, said(`${topic}.dlq`));
});

test(
  "a receiver, and calls on letters, wait out a byte-rate quota",
  async (place, raw) => {
    const { topic } = place;
    await setQuota(topic, "consumer_byte_rate=100000");
    await raw.create(`${topic}.dlq`, {}, { numPartitions: 1 });
    await write(place, `${topic}.dlq`, named("x".repeat(10_000), 15), {
      batch: 1,
    });

    let throttled = 0;
    function socketFactory({ host, port, onConnect }) {
      const EMPTY_FETCH_BYTES = 22;
      return createConnection({ host, port }, onConnect).on(
        "data",
        (answer) => {
          if (answer.length === EMPTY_FETCH_BYTES) throttled++;
        },
      );
    }
    const via = await place.connect({ clientId: topic, socketFactory });
    const dlq = via.deadLetters({ topic, log: memoryLog() });
    assertEquals((await dlq.list()).length, 15);
    assertEquals(await dlq.replay(), 15);
    assert(throttled > 0);

    throttled = 0;
    const receiver = await place.listen(() => {}, { via });
    await receiver.sees(15);
    assert(throttled > 0);
    assertEquals(receiver.seen.length, 15);
    assertEquals(receiver.lines.filter((line) => /^reconn/.test(line)), []);
  },
);

test("a quota that holds a send for long is waited out, with a login or TLS too", async (place) => {
  const { topic } = place;
  await place.send("a");
  const listeners = { PLAINTEXT: {}, LOGIN: { sasl }, SSL: { ssl: { ca } } };
  for (const name in listeners) {
    await setQuota(name, "producer_byte_rate=10000");
  }
  await Promise.all(
    Object.entries(listeners).map(async ([name, options]) => {
      const via = await place.connect({
        ...{ brokers: [at[name]], clientId: name, ...options },
        // A broker may say nothing at all for 4.5 s.
        ...{
          connectionTimeout: 1500,
          requestTimeout: 13_500,
          retry: { retries: 0 },
        },
      });
      await via.send(topic, { key: "k", body: new Uint8Array(120_000) });
      const started = Date.now();
      await via.send(topic, { key: "k", body: "b" }); // It gets no second try.
      assert(Date.now() - started > 4500, `${name}: the quota held it up`);
    }),
  );
});

test("so is one at a broker that turns new connections away", async (place) => {
  const { topic } = place;
  await setQuota("full", "producer_byte_rate=10000");
  const { proxy, via } = await proxied(place, {
    ...{ clientId: "full", retry: { retries: 0 } },
    ...{ connectionTimeout: 1500, requestTimeout: 13_500 },
  });
  await via.send(topic, { key: "k", body: new Uint8Array(120_000) });
  // Over its max.connections.per.ip, Kafka accepts a connection and closes it.
  let turnedAway = 0;
  proxy.onAccept = (socket) => {
    if (turnedAway++ % 2) socket.resetAndDestroy();
    else socket.end();
    proxy.dead.add(socket);
  };
  await via.send(topic, { key: "k", body: "b" });
  assert(turnedAway > 0, "it probed");
});

test(
  "metadata that is too large is left out, and the log says so",
  async (place, raw) => {
    const { topic } = place;
    await raw.create(topic, {}, { numPartitions: 1 });
    await write(place, topic, range(200).map(String), { batch: 200 });
    let stuck = true;
    const receiver = await place.listen(({ body }) => {
      if (stuck && body > 10 && body % 2) throw new DontAckAction();
    }, { concurrency: 100 });
    const committed = (offset) => async () =>
      (await commitOf(raw, topic, topic)).offset === offset;
    await receiver.logs(/Raise the brokers' offset.metadata.max.bytes/);
    await until("the commit", committed("10"));
    stuck = false;
    await until("the last commit", committed("200"));
    assertEquals(receiver.lines.filter((line) => /^reconn/.test(line)), []);
  },
);
