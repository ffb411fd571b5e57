// SPDX-License-Identifier: MIT

// A RabbitMQ that wants client certificates, and has classic queues turned off.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { assert, assertEquals, assertRejects } from "@std/assert";
import { freePort } from "../../../../compose/brokers/ports.ts";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import { OwnBroker } from "../../../../compose/harness/own-brokers.ts";
import { newPlace, sleep, until } from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";
import { addLetters, rabbitMqPath, startProxy, startWatch } from "./tools.ts";

const rabbit = new OwnBroker("rabbitmq");
const { folder, secondPort: managementPort } = rabbit.instance;
const tlsPort = freePort();
const pem = (name) => readFileSync(join(folder, `${name}.pem`), "utf8");

async function makeCertificate(name, ...more) {
  const args = [
    ..."req -x509 -newkey rsa:2048 -nodes".split(" "),
    ...["-subj", `/CN=${name}`, "-addext", "subjectAltName=IP:127.0.0.1"],
    ...["-keyout", `${name}-key.pem`, "-out", `${name}.pem`, ...more],
  ];
  const env = { PATH: await rabbitMqPath() };
  execFileSync("openssl", args, { cwd: folder, env, stdio: "pipe" });
}

Deno.test.beforeAll(async () => {
  const leaf = ["-addext", "basicConstraints=CA:FALSE"];
  const signed = [...leaf, "-CA", "ca.pem", "-CAkey", "ca-key.pem"];
  await makeCertificate("ca");
  await makeCertificate("server", ...signed);
  await makeCertificate("client", ...signed);
  await makeCertificate("stranger", ...leaf);
  rabbit.instance.settings = {
    "listeners.ssl.1": `127.0.0.1:${tlsPort}`,
    "ssl_options.cacertfile": join(folder, "ca.pem"),
    "ssl_options.certfile": join(folder, "server.pem"),
    "ssl_options.keyfile": join(folder, "server-key.pem"),
    "ssl_options.verify": "verify_peer",
    "ssl_options.fail_if_no_peer_cert": "true",
    "queue_types.classic.enabled": "false",
    default_queue_type: "rabbit_quorum_queue",
  };
  await rabbit.start();
  await until(
    "the management port",
    () => rabbit.manage("vhosts/%2F", {}).then(() => true, () => false),
  );
});
Deno.test.afterAll(() => rabbit[Symbol.asyncDispose]());

function test(name, body) {
  Deno.test(`rabbitmq, locked down: ${name}`, async () => {
    await using place = await newPlace("rabbitmq", rabbit.address);
    await body(place);
  });
}

test("a receiver starts, and says nothing of it", async (place) => {
  await place.send("a");
  const states = [];
  const onState = (state) => states.push(state);
  const receiver = await place.listen(() => {}, { onState });
  await receiver.sees(1);
  assertEquals(states, ["connecting", "receiving"]);
  assertEquals(receiver.lines, [`waiting for messages on ${place.topic}`]);
});

test("a receiver that is left alone goes on", async (place) => {
  await place.send("a");
  const other = await rawRabbit(place);
  await other.consume(place.topic, () => {});
  const receiver = await place.listen();
  await other.close();
  await sleep(8000); // Two looks.
  await place.send("b");
  await until("b", () => receiver.bodies().includes("b"));
  assertEquals(receiver.lines, [`waiting for messages on ${place.topic}`]);
});

test("every verb works, as the first of its connection", async (place) => {
  const dlq = async () =>
    (await place.connect())
      .deadLetters({ topic: place.topic, log: memoryLog() });
  await addLetters(place, 3);
  assertEquals((await (await dlq()).list()).map(({ id }) => +id), [1, 2, 3]);
  assertEquals((await (await dlq()).status()).letters, 3);
  const watch = startWatch(place, await place.connect());
  await watch.shows(3);
  await watch.end();
  assertEquals(watch.shown, [1, 2, 3]);
  assertEquals(watch.lines.filter((line) => /^reconnecting/.test(line)), []);
  assertEquals(await (await dlq()).replay({ limit: 1 }), 1);
  assertEquals(await (await dlq()).purge(), 2);
});

test("a wrong port, scheme or CA is named, with its remedy", async (place) => {
  const slips = [
    ["amqp", managementPort, "If it is the management port, use the AMQP port"],
    ["amqp", tlsPort, "If that is a TLS port, use amqps://"],
    ["amqps", rabbit.instance.port, "speaks no TLS: use amqp://"],
    ["amqps", managementPort, "speaks no TLS"],
    ["amqps", tlsPort, "Check ca, cert and key in the socket option"],
  ];
  await Promise.all(slips.map(async ([scheme, port, remedy]) => {
    const url = `${scheme}://guest:guest@127.0.0.1:${port}`;
    const connecting = () => place.connect({ url });
    const { message } = await assertRejects(connecting, Error, remedy);
    assert(message.includes(`RabbitMQ at 127.0.0.1:${port}`), message);
  }));
});

test("getters supply secrets to each new connection", async (place) => {
  const username = place.topic;
  const setPassword = (password) =>
    rabbit.manage(`users/${username}`, { password, tags: "" });
  await setPassword("old");
  const all = { configure: ".*", write: ".*", read: ".*" };
  await rabbit.manage(`permissions/%2F/${username}`, all);
  const proxy = await startProxy(place, `amqps://127.0.0.1:${tlsPort}`);
  const now = { password: "old", certificate: "client" };
  const via = await place.connect({
    url: {
      protocol: "amqps",
      hostname: "127.0.0.1",
      port: +new URL(proxy.url).port,
      username,
      get password() {
        return now.password;
      },
    },
    socket: {
      ca: pem("ca"),
      get cert() {
        return pem(now.certificate);
      },
      get key() {
        return pem(`${now.certificate}-key`);
      },
    },
  });
  const receiver = await place.listen(() => {}, { via });
  const send = () => via.send(place.topic, { body: "a" });

  await setPassword("new");
  now.certificate = "missing"; // Its getter throws.
  proxy.reset();
  await receiver.logs(/^reconnecting.*missing\.pem/);
  await until(
    "a send to meet it",
    () => send().catch(({ message }) => message.includes("missing.pem")),
  );
  now.certificate = "stranger";
  const { message } = await assertRejects(send, Error);
  assert(!/missing\.pem|password/.test(message), message);
  now.certificate = "client";
  await receiver.logs(/^reconnecting.*check the user name and the password/);
  now.password = "new";
  await receiver.logs(/^waiting/, 2);
  await send();
  await receiver.sees(1);
});
