// SPDX-License-Identifier: MIT

// "Make it yours", with its page's own stand-in and commands.

import { cpSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { assertEquals, assertMatch } from "@std/assert";
import { text } from "../harness/fakes.ts";
import { BROKERS, greeting, newPlace } from "../harness/place.ts";
import { OwnBroker } from "../harness/own-brokers.ts";
import { freePort } from "../brokers/ports.ts";
import { execute } from "../brokers/processes.ts";
import { Script } from "../demo/script.ts";
import { SAMPLES } from "../demo/story.ts";
import { ROOT } from "../paths.ts";
import { read } from "../tools/docs/blocks.ts";
import { blocksIn } from "./edited.ts";

const page = read("lib/README.md");
const [standIn] = blocksIn(page, "Make it yours", "ts");
const [setUp, run, [replay]] = blocksIn(page, "Make it yours", "sh")
  .map((block) => block.split("\n").map((line) => line.split(" ")));

const scratch = Deno.makeTempDirSync();
const project = join(scratch, "project");
const bin = join(scratch, "node_modules/node/bin");
const env = { PATH: bin + delimiter + Deno.env.get("PATH") };

// The last of these commands is tsc, which thus checks all eighteen scripts.
Deno.test.beforeAll(async () => {
  writeFileSync(join(scratch, "package.json"), "{}");
  await execute(["npm", "install", "node@24"], { cwd: scratch });
  for (const broker of BROKERS) {
    for (const sample of SAMPLES) {
      const its = read(`${broker}/${sample}/README.md`);
      for (
        const file of blocksIn(its, "Make it yours", "text")[0].split("\n")
      ) {
        cpSync(join(ROOT, file), join(project, file));
      }
    }
  }
  writeFileSync(join(project, "lib/script.ts"), standIn);
  for (const command of setUp) await execute(command, { cwd: project, env });
});
Deno.test.afterAll(() => Deno.remove(scratch, { recursive: true }));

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

const SASL = 'sasl: { mechanism: "plain", username: "me", password: "secret" }';

/** Gives the scripts an address, a topic and a handler that takes a while. */
function starters(place, login) {
  writeFileSync(
    join(project, "lib/script.ts"),
    standIn.replace("localhost:9092", login)
      .replace("amqp://localhost:5672", place.options.url),
  );
  return run.map(([node, path]) => {
    const file = path.replace("kafka", place.transport);
    writeFileSync(
      join(project, file),
      read(file).replace("greeting.defer", place.topic)
        .replace("new Kafka({", `new Kafka({ ${SASL},`)
        .replace("({ body, attempt }) => {", "async $&")
        .replace(
          "log.info(`handled",
          "await new Promise((done) => setTimeout(done, 200)); $&",
        ),
    );
    const options = { program: join(bin, node), cwd: project };
    return () => place.stack.use(new Script([file], options));
  });
}

const handledBy = (script) =>
  script.matching(/^handled/).map(({ text }) => Number(text.split("#")[1]));

for (const broker of BROKERS) {
  Deno.test(`${broker}: the pasted scripts pass tsc, and run under Node`, async () => {
    await using stack = new AsyncDisposableStack();
    const own = broker === "kafka" ? await kafkaWithLogin(stack) : undefined;
    const place = stack.use(await newPlace(broker, own?.address));
    const [receive, dlq, send] = starters(place, own?.login);

    // A SIGTERM in the middle of a batch repeats nothing, and skips nothing.
    const numbers = [10, 11, 13, 14, 16, 17, 19, 20, 22, 23];
    const unreadable = ["not json", '{"greeting":"no number"}'];
    await place.send(...unreadable, greeting(30), ...numbers.map(greeting));
    const first = receive();
    await first.prints(/^handled/, 3);
    assertEquals(await first.stop("SIGTERM"), 0, first.output);
    const second = receive();
    await second.prints(/^received Hello #30 \(attempt 3\)/);
    await second.prints(/^handled Hello #(23|30)/, 2);
    assertEquals([first, second].flatMap(handledBy).sort(), [...numbers, 30]);

    const [sender, viewer] = [send(), dlq()];
    await second.prints(/^handled Hello #2$/);
    await viewer.prints(/^ {2}Unacceptable/, 2);
    assertMatch(viewer.output, /'number' must be an integer/);
    const codes = [sender, viewer, second].map((script) => script.stop());
    assertEquals(await Promise.all(codes), [0, 0, 0]);
    const letters = await place.dlq().list();
    assertEquals(letters.map(({ body }) => text(body)), unreadable);

    // The page's command, run in the clone, sends them back to the copy.
    const args = replay.slice(1).map((word) =>
      word.replace("kafka", broker).replace("greeting.defer", place.topic)
    );
    const { brokers = "", url = "" } = place.options;
    const address = { KAFKA_BROKERS: `${brokers}`, RABBITMQ_URL: url };
    const command = place.stack.use(new Script(args, { env: address }));
    assertEquals(await command.exited, 0, command.output);
    await receive().prints(/^rejected .*Unacceptable/, 2);
  });
}

Deno.test("the stand-in refuses a flag", async () => {
  writeFileSync(join(project, "lib/script.ts"), standIn);
  const options = { program: join(bin, "node"), cwd: project };
  for (const broker of BROKERS) {
    const file = `${broker}/reject/send.ts`;
    await using sender = new Script([file, "--count", "2"], options);
    await sender.prints(/takes no flags/);
    assertEquals([await sender.exited, sender.matching(/^sent/)], [1, []]);
  }
});
