// SPDX-License-Identifier: MIT

// pump-dlq, as whoever is on call runs it.

import { writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { javaFor } from "../../../compose/brokers/java.ts";
import { freePort } from "../../../compose/brokers/ports.ts";
import { execute } from "../../../compose/brokers/processes.ts";
import { Script } from "../../../compose/demo/script.ts";
import {
  DeferMessageAction,
  DontAckAction,
  RejectMessageAction,
  rejectMessageOnError,
} from "../public.ts";
import {
  BROKERS,
  newPlace,
  range,
  testOn,
  until,
} from "../../../compose/harness/place.ts";
import { OwnBroker } from "../../../compose/harness/own-brokers.ts";
import { command, start } from "./command.ts";
import { rabbitmqctl } from "./rabbitmq/tools.ts";

async function fileWith(place, name, text) {
  const file = join(await place.folder(), name);
  writeFileSync(file, text);
  return file;
}

testOn(
  BROKERS,
  "a night on call: status, list, mend, replay, purge",
  async (place) => {
    const name = place.transport === "kafka"
      ? { group: `${place.topic}.billing` }
      : {};
    const group = name.group ? ["--group", name.group] : [];
    async function ok(...args) {
      const { code, lines, output } = await command(place, [...args, ...group]);
      assertEquals(code, 0, output);
      return lines;
    }
    let fixed = false;
    const receiver = await place.listen(({ body }) => {
      if (body === "slow") throw new DeferMessageAction();
      if (!fixed) throw new RejectMessageAction(body.replace(/ \d/, " %s\n"));
    }, { ...name, delays: [600_000] });
    for (
      const [id, body] of ["card 1", "slow", "card 2", "stock 3", "card 4"]
        .entries()
    ) {
      await place.broker.send(place.topic, { id: `m${id}`, body, key: "k" });
    }
    await receiver.logs(/^(rejected|deferred)/, 5);
    fixed = true;

    assertMatch(
      (await ok("status")).join("|").replace(/ +/g, " ").replace(
        /\| 0 [^|]*/g,
        "",
      ),
      /^Backlog: \d \(in [^|]+\|Receivers: 1\|Waiting for a retry: 1[^|]*\| 1 after 10 min\|Dead letters: 4 \(in \S+\.dlq\)\| 3 DeliveryError: card %s\\n\| first \S+, last \S+\| 1 DeliveryError: stock/,
    );
    const [json] = await ok("status", "--json", "--error", "stock");
    assertEquals(JSON.parse(json).groups.map(({ error }) => error), [
      "stock %s\n",
    ]);
    const listed = await ok(
      "list",
      "--json",
      "--error",
      "CARD",
      "--limit",
      "2",
    );
    assertEquals(listed.map((line) => JSON.parse(line).id), ["m0", "m2"]);
    const watched = await ok("watch", "--error", "stock", "--limit", "1");
    assertMatch(watched.at(-2), /^dead letter m3 stock 3 /);
    assertEquals(watched.at(-1), "1 of 3 matched so far");

    const mended = await fileWith(place, "mended body.json", "stock ✓\r\n");
    assertMatch(
      (await ok("replay", "--id", "m3", "--body", mended))[0],
      /^replayed 1/,
    );
    assertMatch(
      (await ok("replay", "--reason", "deliveryerror", "--limit", "1"))[0],
      /^replayed 1/,
    );
    await receiver.sees(7);
    assertEquals(receiver.bodies().slice(5), ["stock ✓\r\n", "card 1"]);

    assertEquals((await command(place, ["purge", ...group])).code, 2);
    const missing = await command(place, [
      "replay",
      "--id",
      "m2",
      "--body",
      `${mended}x`,
      ...group,
    ]);
    assertEquals([missing.code, missing.lines.length], [2, 1]);
    assertMatch((await ok("purge", "--all"))[0], /^purged 2/);
    assertEquals(await ok("list"), [
      `listed 0 from ${name.group ?? place.topic}.dlq`,
    ]);
  },
);

/** Two letters of "bad order", and five whose error begins in the same way. */
async function badOrders(place) {
  const RejectionReason = "DeliveryError";
  await place.fill(2, { RejectionReason, RejectionMessage: "bad order" });
  const RejectionMessage = "bad order: prices timed out";
  await place.fill(5, { RejectionReason, RejectionMessage });
}

testOn(
  BROKERS,
  "a filter says how many matched, of how many",
  async (place) => {
    await badOrders(place);
    const dlq = `${place.topic}.dlq`;
    async function says(args, ...wanted) {
      const { lines, output } = await command(place, args.split(" "));
      for (const line of wanted) assert(lines.includes(line), output);
    }
    await says(
      "status --error nowhere",
      `Dead letters: 0 of 7 matched (in ${dlq})`,
    );
    await says("status --limit 1", `Dead letters: 7 of 7 matched (in ${dlq})`);
    await says(
      "list --error prices --limit 1",
      `listed 1 from ${dlq}`,
      "5 of 7 matched",
    );
    await says(
      "purge --error nowhere",
      `purged 0 from ${dlq}`,
      "0 of 7 matched",
    );
    await says(
      "purge --id 9",
      `no dead letter in ${dlq} has the id 9: 0 of 7 matched`,
    );
    const json = await command(place, ["status", "--json", "--id", "1"]);
    const { letters, matched, total } = JSON.parse(json.output);
    assertEquals([letters, matched, total], [2, 2, 7]);

    const watch = start(place, ["watch", "--reason", "Unacceptable"]);
    await watch.prints(/^0 of 7 matched so far$/);
    assertEquals(await watch.stop(), 0);

    const body = await fileWith(place, "body", "mended");
    await says(
      `replay --id 1 --body ${body}`,
      `replayed 1 from ${dlq}`,
      "2 of 7 matched",
    );
    // A letter that a replay leaves in place uses none of the limit.
    await place.fill(1, { RejectionMessage: "rare", ReplayCount: 5 });
    await place.fill(2, { RejectionMessage: "rare" });
    await says(
      "replay --error rare --limit 1",
      `replayed 1 from ${dlq}`,
      "3 of 9 matched",
    );
  },
);

testOn(
  BROKERS,
  "purge --error takes several groups only with --all",
  async (place) => {
    await badOrders(place);
    const left = async () => (await place.dlq().status()).letters;
    const purge = (...flags) => command(place, ["purge", "--error", ...flags]);
    for (const more of [[], ["--limit", "1"]]) {
      const { code, lines } = await purge("DeliveryError: bad order", ...more);
      assertEquals([code, await left()], [1, 7]);
      assertEquals(lines.toSorted().slice(0, 2), [
        "        2  DeliveryError: bad order",
        "        5  DeliveryError: bad order: prices timed out",
      ]);
      assertMatch(
        lines.join("\n"),
        /^purged nothing, as 7 of 7 matched in 2 groups.*--all$/m,
      );
    }
    assertEquals((await purge("        2  DeliveryError: bad order")).lines, [
      `purged 2 from ${place.topic}.dlq`,
      "2 of 7 matched",
    ]);

    // A sample's task obeys the same rule.
    await place.fill(1, { RejectionMessage: "a bad order again" });
    await place.fill(1, { RejectionMessage: "another error" });
    const task = (...more) =>
      place.task("reject:dlq", "--purge", "--error", "bad order", ...more);
    assertEquals([await task().exited, await left()], [1, 7]);
    assertEquals([await task("--all").exited, await left()], [0, 1]);
  },
);

testOn(BROKERS, "the name that an alert shows is refused", async (place) => {
  await place.fill(2);
  const mistaken = { ...place, topic: `${place.topic}.dlq` };
  for (const verb of [["status"], ["watch"], ["purge", "--all"]]) {
    const { code, lines } = await command(mistaken, verb);
    assertEquals([code, lines.length], [1, 1]);
    assert(lines[0].includes(`did you mean ${place.topic}?`), `${lines}`);
  }
  assertEquals((await place.dlq().list()).length, 2);
});

testOn(BROKERS, "status shows what a don't-ack holds up", async (place) => {
  await Promise.all(range(200).map((n) => place.send(n)));
  const receiver = await place.listen(() => {
    throw new DontAckAction("down");
  });
  await receiver.sees(1);
  const { code, lines } = await command(place, ["status"]);
  const backlog = place.transport === "kafka"
    ? `200 (in ${place.topic})`
    : `199 (in ${place.topic}, besides what receivers hold)`;
  assertEquals([code, lines[0], lines[1]], [
    0,
    `Backlog: ${backlog}`,
    "Receivers: 1",
  ]);
  assertEquals(/guessed/.test(lines[2]), place.transport === "rabbitmq");
});

testOn(
  ["kafka"],
  "two ways for fetch to fail are told apart",
  async (place) => {
    const server = createServer((socket) =>
      socket.once("data", () => socket.destroy())
    );
    await new Promise((ready) => server.listen(0, "127.0.0.1", ready));
    place.stack.defer(() => void server.close());
    const receiver = await place.listen(
      rejectMessageOnError(({ body }) => fetch(`http://127.0.0.1:${body}/`)),
    );
    const closed = freePort();
    await place.send(closed, server.address().port);
    await receiver.logs(/^rejected/, 2);
    await receiver.logs(/^rejected .*refused.* topic=/i);

    const { lines } = await command(place, ["status"]);
    const groups = lines.filter((line) => /DeliveryError/.test(line));
    assertEquals(groups.length, 2, lines.join("\n"));
    const pasted = groups.find((line) => !/refused/i.test(line));
    const purge = await command(place, ["purge", "--error", pasted]);
    assertMatch(purge.output, /purged 1 from/);
    const left = await place.dlq().list();
    assertEquals(left.map(({ body }) => `${body}`), [`${closed}`]);
  },
);

Deno.test("--version needs no broker", async () => {
  await using script = Script.task("dlq", ["--version"]);
  assertEquals(await script.exited, 0);
  assertMatch(script.lines[0].text, /^\d+\.\d+\.\d+$/);
});

testOn(
  BROKERS,
  "a wrong --config is named, but not its password",
  async (place) => {
    const cases = [
      ["a.json", '{ "password": hunter2 }', /is not valid JSON/],
      ["b.json", '["hunter2"]', /must give an object/],
      ["c.json", '{ "pasword": "hunter2" }', /c.json: unknown option pasword/],
      ["d.mjs", 'export const password = "hunter2";', /must give an object/],
    ];
    for (const [name, text, said] of cases) {
      const file = await fileWith(place, name, text);
      const { code, lines } = await command(place, [
        "status",
        "--config",
        file,
      ]);
      assertEquals([code, lines.length], [2, 1]);
      assertMatch(lines[0], said);
      assert(!lines[0].includes("hunter2"));
    }
  },
);

Deno.test("kafka: the command logs in by SCRAM over TLS", async () => {
  await using own = new OwnBroker("kafka");
  const { folder, secondPort } = own.instance;
  const java = await javaFor("kafka");
  const keytool = (flags) =>
    execute([
      java[0].replace(/java$/, "keytool"),
      ...`${flags} -alias broker -storepass secret -keystore keys.p12`.split(
        " ",
      ),
    ], { cwd: folder });
  await keytool(
    "-genkeypair -keyalg EC -dname CN=broker -ext SAN=ip:127.0.0.1",
  );
  await keytool("-exportcert -rfc -file ca.pem");
  const secure = `127.0.0.1:${freePort()}`;
  const listeners = `PLAINTEXT://${own.where},SECURE://${secure}`;
  own.instance.settings = {
    "listeners": `${listeners},CONTROLLER://127.0.0.1:${secondPort}`,
    "advertised.listeners": listeners,
    "listener.security.protocol.map":
      "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL",
    "sasl.enabled.mechanisms": "SCRAM-SHA-512",
    "listener.name.secure.scram-sha-512.sasl.jaas.config":
      "org.apache.kafka.common.security.scram.ScramLoginModule required;",
    "ssl.keystore.location": "keys.p12",
    "ssl.keystore.password": "secret",
  };
  await own.start();
  await execute([
    ...java,
    "kafka.admin.ConfigCommand",
    ...`--bootstrap-server ${own.where} --alter --user oncall --add-config`
      .split(" "),
    "SCRAM-SHA-512=[password=hunter2]",
  ]);
  await using place = await newPlace("kafka", own.address);
  await place.fill(3);

  const ssl = { ca: await Deno.readTextFile(join(folder, "ca.pem")) };
  const sasl = {
    mechanism: "scram-sha-512",
    username: "oncall",
    password: "hunter2",
  };
  const env = { KAFKA_BROKERS: secure };
  const json = (options) =>
    fileWith(place, "kafka.json", `\uFEFF${JSON.stringify(options)}`);
  const refused = [
    [[], /TLS/],
    [["--config", await json({ ssl })], /wants a login/],
    [
      ["--config", await json({ ssl, sasl: { ...sasl, password: "hunter3" } })],
      /credentials|SASL|login/,
    ],
  ];
  for (const [flags, said] of refused) {
    const { code, lines } = await command(place, ["status", ...flags], env);
    assertEquals([code, lines.length], [1, 1]);
    assertMatch(lines[0], said);
    assert(!/hunter|To start one/.test(lines[0]), lines[0]);
  }
  const replay = [
    "replay",
    "--limit",
    "1",
    "--config",
    await json({ ssl, sasl }),
  ];
  assertMatch((await command(place, replay, env)).output, /replayed 1/);
  const options = JSON.stringify({ brokers: [secure], ssl, sasl });
  const module = await fileWith(
    place,
    "kafka.mjs",
    `export default ${options};`,
  );
  assertMatch(
    (await command(place, ["status", "--config", module])).output,
    /Dead letters: 2/,
  );
});

Deno.test("rabbitmq: the command works in a vhost, and counts in an alarm", async () => {
  await using own = new OwnBroker("rabbitmq");
  await own.start();
  await until(
    "its API",
    () => own.manage("vhosts/shop%2Feu", {}).then(() => true, () => false),
  );
  await own.manage("users/oncall", { password: "hunter/2", tags: "" });
  await own.manage("permissions/shop%2Feu/oncall", {
    configure: ".*",
    write: ".*",
    read: ".*",
  });
  const url = `amqp://oncall:hunter%2F2@${own.where}/shop%2Feu`;
  await using place = await newPlace("rabbitmq", { url });
  await place.fill(3);

  const purge = await command(place, ["purge", "--id", "2"], {
    RABBITMQ_URL: url,
  });
  assertMatch(purge.output, /purged 1/);
  const config = await fileWith(place, "rabbit.json", JSON.stringify({ url }));
  assertMatch(
    (await command(place, ["status", "--config", config])).output,
    /Dead letters: 2/,
  );
  const refused = [[url.replace("2F2", "2F3"), /ACCESS.REFUSED|login/], [
    `${url}x`,
    /virtual host/,
  ]];
  for (const [RABBITMQ_URL, said] of refused) {
    const { code, lines } = await command(place, ["status"], { RABBITMQ_URL });
    assertEquals([code, lines.length], [1, 1]);
    assertMatch(lines[0], said);
    assert(!/hunter|To start one/.test(lines[0]), lines[0]);
  }

  await rabbitmqctl(own, "set_vm_memory_high_watermark", "0");
  const alarmed = await command(place, ["status", "--config", config]);
  assertEquals(alarmed.code, 1);
  assertMatch(alarmed.output, /Backlog: 0[^]*Dead letters: 2/);
  assertMatch(alarmed.output, /alarm|memory/);
});

testOn(BROKERS, "watch ends when its reader has gone", async (place) => {
  await place.fill(3000);
  const args = ["task", "-q", "dlq", place.transport, "watch", place.topic];
  const watch = new Deno.Command(Deno.execPath(), { args, stdout: "piped" })
    .spawn();
  const reader = watch.stdout.getReader();
  await reader.read();
  await reader.cancel();
  await place.fill(1);
  assertEquals((await watch.status).code, 0);
  assertEquals((await place.dlq().list()).length, 3001);
});
