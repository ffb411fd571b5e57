// SPDX-License-Identifier: MIT

// Someone else's service, outside this checkout, with the pump as a dependency.

import { globSync, mkdirSync, writeFileSync } from "node:fs";
import { stripTypeScriptTypes } from "node:module";
import { dirname, join } from "node:path";
import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import config from "../../../deno.json" with { type: "json" };
import { freePort } from "../../../compose/brokers/ports.ts";
import { execute } from "../../../compose/brokers/processes.ts";
import { Script } from "../../../compose/demo/script.ts";
import { read } from "../../../compose/tools/docs/blocks.ts";
import { connectTo } from "../../../compose/harness/connect.ts";
import {
  BROKERS,
  copyProject,
  header,
  newPlace,
  range,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";
import { rawKafka, rawRabbit } from "../../../compose/harness/raw.ts";

const TRACES = "lib/service/tests/service/traces.ts";

let home, node20;

Deno.test.beforeAll(async () => {
  home = await Deno.makeTempDir({ prefix: "my service " });
  const tarball = join(home, "pump.tgz");
  const pack = Script.task("pack", ["--output", tarball]);
  assertEquals([await pack.exited, pack.output], [0, tarball]);
  for (const name of ["npm", "linked"]) mkdirSync(join(home, name));
  writeFileSync(join(home, "npm/package.json"), '{"type":"module"}');
  await execute([
    "npm",
    "install",
    tarball,
    "node@20",
    "node22@npm:node@22.16.0",
    ...[
      "esbuild@0",
      "typescript@5",
      "@types/node@20",
    ],
    ...read(TRACES).match(/(?<="npm:).+(?=")/g),
  ], {
    cwd: join(home, "npm"),
  });
  node20 = join(home, "npm/node_modules/node/bin/node");

  copyProject(join(home, "clone"));
  writeFileSync(join(home, "linked/deno.json"), '{"links":["../clone"]}');
});

Deno.test.afterAll(() => Deno.remove(home, { recursive: true }));

const WAYS = {
  "the tarball under Node 20": () => ["npm", node20],
  "the tarball under Deno": () => ["npm", Deno.execPath(), "run", "-qNE"],
  "a linked clone under Deno": () => ["linked", Deno.execPath(), "run", "-qNE"],
};

for (const [way, command] of Object.entries(WAYS)) {
  testOn(BROKERS, `the manual's service runs from ${way}`, async (place) => {
    const [folder, program, ...args] = command();
    const cwd = join(home, folder);
    const [refunds, port] = [
      place.stack.use(await newPlace(place.transport)),
      freePort(),
    ];
    const asJs = (file) =>
      stripTypeScriptTypes(read(`lib/service/tests/service/${file}.ts`))
        .replace(
          '.ts"',
          '.js"',
        );
    writeFileSync(join(cwd, "payments.js"), asJs("payments"));
    const code = asJs("orders")
      .replace("pump/kafka", `pump/${place.transport}`)
      .replace(/{ brokers: .* }/, JSON.stringify(place.options))
      .replace(
        /group: "[\w-]+",/g,
        (group) =>
          place.transport === "kafka"
            ? group.replace("billing", `${place.topic}.billing`)
            : "",
      )
      .replace('"orders"', `"${place.topic}"`)
      .replace('"refunds"', `"${refunds.topic}"`)
      .replace("8080", `${port}, "127.0.0.1"`);
    writeFileSync(join(cwd, "orders.js"), code);
    for (const delay of [10_000, 60_000, 600_000]) {
      place.delaysUsed.add(delay);
      refunds.delaysUsed.add(delay);
    }

    const orders = place.stack.use(
      new Script([...args, "orders.js"], { program, cwd }),
    );
    const answers = [];
    await until("it to be ready", async () => {
      const response = await fetch(`http://127.0.0.1:${port}`).catch(() => {});
      if (response) answers.push([response.status, await response.json()]);
      return response?.ok;
    });
    assertEquals(answers.at(-1)[1], {
      orders: "receiving",
      refunds: "receiving",
    });
    assert(answers.slice(0, -1).every(([status]) => status === 503));
    // Neither of the first two may hold up the third.
    await refunds.send("null", '{"total":13}', '{"total":7}');
    await orders.prints(/^refunded 7/);
    await place.send('{"total":0}', '{"total":42}');
    await orders.prints(/^charging 42/);
    Deno.kill(orders.pid, "SIGTERM"); // It lets the handler finish.
    assertEquals(await orders.exited, 0); // By itself: nothing is left open.
    const firstWords = orders.matching(/^(?!waiting|created|.*HTTP 500)/)
      .map(({ text }) => text.split(" ")[0]);
    assertEquals(
      firstWords.sort(),
      ["charged", "charging", "deferred", "refunded", "rejected", "rejected"],
    );
    await orders.prints(/^deferred .*HTTP 500/);
    const name = place.transport === "kafka"
      ? { group: `${place.topic}.billing` }
      : {};
    const [letter] = await place.dlq(name).list();
    assertEquals(header(letter, "RejectionMessage"), "no total");
  });
}

testOn(
  BROKERS,
  "the manual's esbuild line makes a bundle that runs",
  async (place) => {
    const cwd = join(home, "npm");
    writeFileSync(
      join(cwd, "main.js"),
      `import { connect } from "@handler-throws/pump/${place.transport}";
    const broker = await connect(${JSON.stringify(place.options)});
    await broker.receive({ topic: "${place.topic}", parse: String, handler: (m) => console.log(m.body) });`,
    );
    const [line] = read("lib/service/README.md").match(/^npx esbuild .*/m);
    const bundle = join(home, "bundle.mjs"); // With no node_modules in reach.
    await execute(["sh", "-c", `${line} --outfile="${bundle}"`], { cwd });
    await place.send("bundled");
    const script = place.stack.use(new Script([bundle], { program: node20 }));
    await script.prints(/^bundled$/);
  },
);

Deno.test("Node 20 loads every export that doesn't need SQLite", async () => {
  const cwd = join(home, "npm");
  await execute([node20, "-e", "assert.match(process.version, /^v20/)"]);
  for (const path of Object.keys(config.exports)) {
    const code = `await import("${join(config.name, path)}")`;
    const load = (...command) => execute([...command, code], { cwd });
    const inNode = () => load(node20, "--input-type=module", "-e");
    if (/embedded|in-order/.test(path)) {
      await assertRejects(inNode, Error, "node:sqlite");
    } else await inNode();
    await load(Deno.execPath(), "eval");
  }
});

testOn(
  ["embedded"],
  "Node 22.16's SQLite is kept off the write-ahead log",
  async (place) => {
    const cwd = join(home, "npm");
    const send = () =>
      execute([
        join(cwd, "node_modules/node22/bin/node"),
        "--input-type=module",
        "-e",
        `
    import { connect } from "@handler-throws/pump/embedded";
    const queue = await connect(${JSON.stringify(place.options)})
      .catch(({ message }) => Promise.reject(message));
    await queue.send("${place.topic}", { body: "from Node" });
    await queue.close();`,
      ], { cwd });
    const usesLog = () => Deno.readFileSync(place.options.path)[18] === 2;
    await place.send("from Deno");
    await assertRejects(send, Error, "can't safely share its write-ahead log");
    await place.broker.close();
    await send();
    const receiver = await place.listen(() => {}, {
      via: await place.connect(),
    });
    await send();
    await receiver.sees(3);
    assertEquals(usesLog(), false);
  },
);

Deno.test("the tarball has the package, and nothing else", () => {
  const files = globSync("**/*.*", {
    cwd: join(home, "npm/node_modules", config.name),
  });
  assert(files.includes("lib/pump.js") && files.includes("lib/pump.d.ts"));
  const manifest = join(home, "npm/node_modules", config.name, "package.json");
  const { amqplib, kafkajs } =
    JSON.parse(Deno.readTextFileSync(manifest)).dependencies;
  assertEquals([`npm:amqplib@${amqplib}`, `npm:kafkajs@${kafkajs}`], [
    config.imports.amqplib,
    config.imports.kafkajs,
  ]);
  // `traced` is given OpenTelemetry, and neither its code nor its types load it.
  for (
    const file of [
      "package.json",
      ...files.filter((f) => /\.[jt]s$/.test(f)),
    ]
  ) {
    const code = Deno.readTextFileSync(join(dirname(manifest), file))
      .replace(/\/\*[^]*?\*\/|'.*'/g, "");
    assert(!code.includes("@opentelemetry"), file);
  }
  assertEquals(
    files.filter((file) =>
      /\bscript|task|test|compose|receive\.|examples/.test(file)
    ),
    [],
  );
});

testOn(
  ["kafka"],
  "Node 20 reads Snappy, LZ4 and ZSTD with no set-up",
  async (place) => {
    const raw = await rawKafka(place);
    await place.send("plain");
    for (const codec of ["snappy", "lz4", "zstd"]) {
      await raw.configure(place.topic, "compression.type", codec);
      await place.send(codec);
    }
    const script = place.stack.use(
      new Script([
        "--input-type=module",
        "-e",
        `
    import { connect } from "@handler-throws/pump/kafka";
    const broker = await connect(${JSON.stringify(place.options)});
    await broker.receive({ topic: "${place.topic}", parse: String, handler: (m) => console.log(m.body) });`,
      ], { program: node20, cwd: join(home, "npm") }),
    );
    await script.prints(/^(plain|snappy|lz4|zstd)$/, 4);
  },
);

testOn(BROKERS, "TLS options reach the client", async (place) => {
  using server = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  const where = `127.0.0.1:${server.addr.port}`;
  const tls = { servername: "broker.test" };
  const options = place.transport === "kafka"
    ? { brokers: [where], ssl: tls, retry: { retries: 0 } }
    : { url: `amqps://${where}`, socket: tls };
  const refused = assertRejects(
    () => connectTo(place.transport, options),
    Error,
  );
  const hello = new Uint8Array(4096);
  const client = await server.accept();
  await client.read(hello);
  client.close();
  await refused;
  assert(
    hello[0] === 0x16 &&
      new TextDecoder().decode(hello).includes("broker.test"),
  );
});

testOn(
  ["kafka"],
  "client, SASL and consumer options reach kafkajs",
  async (place) => {
    const via = await place.connect({ clientId: "mine" });
    await place.listen(() => {}, { via });
    const { groups } = await (await rawKafka(place)).admin.describeGroups([
      place.topic,
    ]);
    assertEquals(groups[0].members[0].clientId, "mine");

    const sasl = { mechanism: "plain", username: "me", password: "hunter2" };
    const login = () => connectTo("kafka", { ...place.options, sasl });
    assertMatch(
      (await assertRejects(login, Error)).message,
      /^Kafka at .*SASL/,
    );

    const consumer = { sessionTimeout: 2_000_000_000 };
    const odd = await place.connect({ consumer });
    const receive = () =>
      odd.receive({ topic: place.topic, parse: String, handler() {} });
    await assertRejects(receive, Error, "session timeout");
  },
);

testOn(["rabbitmq"], "prefetch reaches amqplib", async (place) => {
  const via = await place.connect({ prefetch: 7 });
  await place.send(...range(10));
  const held = Promise.withResolvers();
  await place.listen(() => held.promise, { via });
  const channel = await rawRabbit(place);
  const ready = async () =>
    (await channel.checkQueue(place.topic)).messageCount;
  await until("7 to be fetched", async () => await ready() === 3).finally(
    held.resolve,
  );
});

testOn(
  BROKERS,
  "pump-dlq is installed, and runs under Node 20",
  async (place) => {
    await place.fill(3000);
    const cwd = join(home, "npm");
    const [, form] = read("lib/service/on-call.md").match(/run\s`(.*?)`/);
    const line = `${form} ${place.transport} list ${place.topic} --json`;
    const env = { PATH: `${dirname(node20)}:${Deno.env.get("PATH")}` };
    const listIn = (cwd) =>
      place.stack.use(new Script(["-c", line], { program: "sh", cwd, env }));
    // A path, so that no package manager is asked where ours isn't installed.
    assertMatch(form, /^\.\/\S+$/);
    assertEquals(await listIn(await place.folder()).exited, 127);
    const list = listIn(cwd);
    assertEquals([await list.exited, list.lines.length], [0, 3000]);
  },
);

Deno.test("its types resolve under node10 and under nodenext", async () => {
  const cwd = join(home, "npm");
  const imports = Object.keys(config.exports).map((path, i) =>
    `export * as part${i} from "${join(config.name, path)}";`
  );
  writeFileSync(
    join(cwd, "types.ts"),
    `${imports.join("\n")}
    import { deferMessageOnError, type Message } from "${config.name}";
    import { connect } from "${config.name}/rabbitmq";
    import type { DeadLetters, Outcome, Sender, Subscription, Transport } from "${config.name}/transport";
    import { traced } from "${config.name}/recipes/trace";
    import * as api from "@opentelemetry/api";
    export const subscription: Subscription<number> = {
      topic: "t",
      parse: (body) => body.length,
      handler: traced(deferMessageOnError(({ deferrals }: Message<number>) => deferrals), { api }),
      onOutcome: ({ attempt }: Outcome) => attempt,
    };
    export async function open(): Promise<[Sender, DeadLetters]> {
      const broker: Transport = await connect({ url: "" });
      // @ts-expect-error It is typed, and not merely found.
      broker.send("t", { body: 1 });
      return [broker, broker.deadLetters(subscription)];
    }`,
  );
  for (
    const [module, resolution] of [["commonjs", "node10"], [
      "nodenext",
      "nodenext",
    ]]
  ) {
    const flags =
      `--noEmit --strict --target es2022 --module ${module} --moduleResolution ${resolution}`;
    await execute([
      node20,
      "node_modules/typescript/bin/tsc",
      ...flags.split(" "),
      "types.ts",
    ], { cwd });
  }
});

const traceOf = (n) => `${n}`.padStart(32, "a");
const SENDER = "b".repeat(16);
const sendIn = (n, { broker, topic }, body) =>
  broker.send(topic, {
    body,
    headers: { traceparent: `00-${traceOf(n)}-${SENDER}-01` },
  });

/** Starts service/traces.ts from the tarball. `printed` gives its JSON. */
async function tracedService(place, runtime, instrumented) {
  const { transport, options, topic } = place;
  const cwd = join(home, "npm");
  const code = stripTypeScriptTypes(read(TRACES)).replace(
    /"npm:(.+)@[\d.]+"/g,
    '"$1"',
  );
  writeFileSync(join(cwd, "traces.js"), code);
  const node22 = join(cwd, "node_modules/node22/bin/node");
  const [program, ...args] = runtime === "Deno"
    ? [Deno.execPath(), "run", "-qA"]
    : [transport === "embedded" ? node22 : node20];
  // Node 22.16 must be the first to open the file.
  if (transport === "embedded") await place.broker.close();
  const plan = JSON.stringify({ transport, options, topic, instrumented });
  const service = place.stack.use(
    new Script([...args, "traces.js", plan], { program, cwd }),
  );
  await service.prints(/^waiting/);
  if (transport === "embedded") place.broker = await place.connect();
  const printed = (field) =>
    service.matching(/^{/).map(({ text }) => JSON.parse(text)).filter((line) =>
      field in line
    );
  return { service, printed };
}

/** Deferred, not acked, rejected, replayed and passed on, all in one trace. */
async function checkStory(place, { service, printed }) {
  await sendIn(0, place, "order");
  await service.prints(/^rejected/);
  await place.dlq().replay();
  const ours = () => printed("by").filter(({ by }) => by === config.name);
  await until("five spans", () => ours().length >= 5);
  const attempts = ours().filter(({ parent }) => parent === SENDER);
  assertEquals(
    attempts.map(({ attributes: all, status }) => [
      all["pump.replays"],
      all["pump.attempt"],
      all["pump.action"],
      all["error.type"],
      status.message,
    ]),
    [
      [0, 1, "defer", "TypeError", "fetch failed"],
      [0, 2, "don't ack", "DontAckAction", "the database is down"],
      [0, 3, "reject", "RejectMessageAction", "card declined"],
      [1, 1, undefined, undefined, undefined],
    ],
  );
  const receipts = ours().filter(({ parent }) => parent === attempts[3].spanId);
  assertEquals([receipts.length, ours().length], [1, 5]);
  const CONSUMER = 4;
  for (const { name, kind, traceId, attributes } of ours()) {
    assertEquals(
      [name, kind, traceId, attributes["messaging.system"]],
      [`process ${place.topic}`, CONSUMER, traceOf(0), place.transport],
    );
  }
}

/** Forty messages at a concurrency of 4, of which four are repeated. */
async function checkCrowd(place, { printed }, kind, isInOwnTrace) {
  await Promise.all(range(40).map((n) => sendIn(n, place, `${kind} ${n}`)));
  const runs = () =>
    printed("ranIn").filter(({ body }) =>
      new RegExp(`^${kind} \\d`).test(body)
    );
  await until("44 runs", () => runs().length >= 44);
  for (const { body, ranIn } of runs()) {
    const trace = isInOwnTrace ? traceOf(body.split(" ")[1]) : null;
    assertEquals(ranIn, [trace, trace], body);
  }
}

for (const runtime of ["Node", "Deno"]) {
  for (const instrumented of [false, true]) {
    const stock = `the stock instrumentation ${instrumented ? "on" : "off"}`;
    testOn(
      instrumented ? BROKERS : TRANSPORTS,
      `each message has its own trace under ${runtime}, with ${stock}`,
      async (place) => {
        const running = await tracedService(place, runtime, instrumented);
        const [{ kafkajsIsPatched }] = running.printed("kafkajsIsPatched");
        assertEquals(kafkajsIsPatched, instrumented);
        await checkStory(place, running);
        await checkCrowd(place, running, "traced", true);
        // With no wrapper, only amqplib's instrumentation gives a handler a trace.
        const hasStockSpan = instrumented && place.transport === "rabbitmq";
        await checkCrowd(place, running, "bare", hasStockSpan);
        assertEquals(await running.service.stop("SIGTERM"), 0);
      },
    );
  }
}
