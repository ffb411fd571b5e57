// SPDX-License-Identifier: MIT

// A reader makes a sample their own: copies it, and edits it.

import { cpSync, existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { text } from "../harness/fakes.ts";
import {
  BROKERS,
  greeting,
  header,
  newPlace,
  range,
  testOn,
} from "../harness/place.ts";
import { OwnBroker } from "../harness/own-brokers.ts";
import { execute, freePort } from "../brokers/processes.ts";
import { Script } from "../demo/script.ts";
import { ROOT } from "../paths.ts";
import { read, withImports } from "../tools/docs/blocks.ts";
import { diffIn, edited } from "./edited.ts";

async function kafkaWithLogin(stack) {
  const own = stack.use(new OwnBroker("kafka"));
  const login = `127.0.0.1:${freePort()}`;
  const listeners = `PLAINTEXT://${own.where},LOGIN://${login}`;
  own.instance.settings = {
    "listeners":
      `${listeners},CONTROLLER://127.0.0.1:${own.instance.secondPort}`,
    "advertised.listeners": listeners,
    "listener.security.protocol.map":
      "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,LOGIN:SASL_PLAINTEXT",
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.login.plain.sasl.jaas.config":
      'org.apache.kafka.common.security.plain.PlainLoginModule required user_me="secret";',
  };
  await own.start();
  return { address: own.address, login };
}

for (const broker of BROKERS) {
  Deno.test(`${broker}: defer runs under Node, on the README's stand-in`, async () => {
    await using stack = new AsyncDisposableStack();
    const own = broker === "kafka" ? await kafkaWithLogin(stack) : undefined;
    const place = stack.use(await newPlace(broker, own?.address));
    const cwd = await place.folder();
    const page = read(`${broker}/defer/README.md`);
    const files = page.match(/<!-- files: .* -->\n+```text\n([^]*?)\n```/)[1]
      .split("\n");
    for (const file of files) cpSync(join(ROOT, file), join(cwd, file));
    const [, standIn] = read("README.md").match(
      /stand-in.ts -->\n+```ts\n([^]*?)```/,
    );
    writeFileSync(
      join(cwd, "lib/script.ts"),
      standIn.replace("localhost:9092", own?.login)
        .replace("amqp://localhost:5672", place.options.url),
    );
    const sasl =
      'sasl: { mechanism: "plain", username: "me", password: "secret" }';
    writeFileSync(
      join(cwd, files[0]),
      read(files[0]).replace("greeting.defer", place.topic)
        .replace("new Kafka({", `new Kafka({ ${sasl},`),
    );
    writeFileSync(join(cwd, "package.json"), "{}");
    const client = broker === "kafka" ? "kafkajs" : "amqplib";
    await execute(["npm", "install", "node@24", client], { cwd });
    const program = join(cwd, "node_modules/node/bin/node");
    const start = () =>
      place.stack.use(new Script([files[0]], { program, cwd }));

    const first = start();
    await first.prints(/^waiting/);
    await place.send(greeting(3), "not json", greeting(4));
    await first.prints(/^handled Hello #4/);
    await first.stop("SIGKILL");
    const second = start();
    await second.prints(/^received Hello #3 \(attempt 3\)/);
    await second.prints(/^handled Hello #3/);
    assertEquals(await second.stop(), 0, second.output);
    assertEquals(text((await place.dlq().list())[0].body), "not json");
  });
}

testOn(BROKERS, "a copied dlq.ts needs no package", async (place) => {
  const [cwd, file] = [
    await place.folder(),
    `${place.transport}/reject/dlq.ts`,
  ];
  // Where JSR can't be reached, the reader's set-up has linked the adapters.
  const adapters = existsSync(join(ROOT, ".cache/std")) ? [".cache/std"] : [];
  for (const each of ["deno.json", ...withImports(file), ...adapters]) {
    cpSync(join(ROOT, each), join(cwd, each), { recursive: true });
  }
  await execute([Deno.execPath(), "check", file], { cwd });
  await place.fill(1);
  const viewer = place.script("reject:dlq", [], { cwd });
  await viewer.prints(/^dead letter 1 1/);
  assertEquals(await viewer.stop(), 0);
  const purge = place.script("reject:dlq", ["--purge"], { cwd });
  assertEquals([await purge.exited, purge.lines[0].text], [
    2,
    "unknown flag --purge: see --help",
  ]);
});

testOn(BROKERS, "the README's own throw passes the wrapper", async (place) => {
  const diff = diffIn(read("README.md"), "The handler says");
  const cwd = await edited(place, "defer", ...diff);
  place.script("defer:receive", [], { cwd });
  await place.send(greeting(2));
  const [letter] = await place.letters(1);
  assertEquals(
    ["RejectionReason", "RejectionMessage"].map((name) => header(letter, name)),
    ["DeliveryError", "no such customer"],
  );
});

const IMPORT = 'import * as script from "../../lib/script.ts";';
const deferring = (sample, options) => [
  [IMPORT, `${IMPORT} import { DeferMessageAction } from "../../lib/pump.ts";`],
  [
    `new Error("${
      sample === "defer" ? "the service is busy" : "multiples of 5 hit a bug"
    }")`,
    `new DeferMessageAction("x", ${options})`,
  ],
];

const NO_WAIT_QUEUE = {
  "a delay that it lacks": [
    "defer",
    deferring("defer", "{ delay: 30000 }"),
    /add 30000 to delays$/,
  ],
  "no delays at all": [
    "reject",
    deferring("reject", "{}"),
    /add copyToWaitQueue$/,
  ],
  "delays, and nothing else": ["reject", [
    ...deferring("reject", "{}"),
    ["handler, log }", "handler, log, delays: [10] }"],
  ], /add copyToWaitQueue$/],
  "no wrapper": [
    "reject",
    [["rejectMessageOnError<script.Greeting>", ""]],
    /hit a bug$/,
  ],
};

for (const [what, [sample, edits, said]] of Object.entries(NO_WAIT_QUEUE)) {
  testOn(BROKERS, `with ${what}, a sample stops unacked`, async (place) => {
    const cwd = await edited(place, sample, ...edits);
    await place.send(greeting(15));
    const receive = place.script(`${sample}:receive`, [], { cwd });
    assertEquals(await receive.exited, 1);
    assertMatch(receive.lines.at(-1).text, said);
    assertEquals(receive.matching(/^received/).length, 1);
    await (await place.listen()).sees(1);
    assertEquals(await place.dlq().list(), []);
  });
}

testOn(BROKERS, "a delay at the throw picks its wait queue", async (place) => {
  const cwd = await edited(
    place,
    "defer",
    ...deferring("defer", "{ delay: 2000 }"),
  );
  await place.send(greeting(3));
  const receive = place.script("defer:receive", ["--failures", "1"], { cwd });
  const [first, second] = await receive.prints(/^received/, 2);
  assert(second.at - first.at >= 2000);
});

testOn(
  ["rabbitmq"],
  "with prefetch(10), attempt still rises",
  async (place) => {
    const cwd = await edited(place, "dont-ack", [
      "prefetch(1)",
      "prefetch(10)",
    ]);
    await place.send(...range(10).map(greeting));
    const receive = place.script("dont-ack:receive", [], { cwd });
    await receive.prints(/^handled/, 10);
    assertEquals(
      receive.matching(/^received Hello #5/).map(({ text }) => text.at(-2)),
      ["1", "2", "3"],
    );
    assertEquals(await receive.stop(), 0);
  },
);

testOn(["kafka"], "a partitioner that misses loses nothing", async (place) => {
  const odd = "kafka.producer({ createPartitioner: () => () => 7,";
  const cwd = await edited(place, "reject", ["kafka.producer({", odd]);
  await place.send(greeting(5));
  const receive = place.script("reject:receive", [], { cwd });
  const [{ text }] = await receive.prints(/^(not acked|rejected)/);
  assertMatch(text, /^not acked .*lacks that partition/);
});
