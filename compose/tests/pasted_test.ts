// SPDX-License-Identifier: MIT

// "Make it yours" and "Charge orders", with their page's own code and commands.

import { cpSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { text } from "../harness/fakes.ts";
import {
  BROKERS,
  greeting,
  header,
  newPlace,
  testOn,
  until,
} from "../harness/place.ts";
import { OwnBroker } from "../harness/own-brokers.ts";
import { freePort } from "../brokers/ports.ts";
import { execute } from "../brokers/processes.ts";
import { Script } from "../demo/script.ts";
import { SAMPLES } from "../demo/story.ts";
import { ROOT } from "../paths.ts";
import { read } from "../tools/docs/blocks.ts";
import { blocksIn, diffsIn, edit, edited } from "./edited.ts";
import { order, Payments } from "./payments.ts";

const page = read("lib/README.md");
const [standIn] = blocksIn(page, "Make it yours", "ts");
const [setUp, run, [replay]] = blocksIn(page, "Make it yours", "sh")
  .map((block) => block.split("\n").map((line) => line.split(" ")));
const [useCharge] = diffsIn(page, "Charge orders");
const [sendOrder] = blocksIn(page, "Charge orders", "sh");

const scratch = Deno.makeTempDirSync();
const project = join(scratch, "project");
const bin = join(scratch, "node_modules/node/bin");
const env = { PATH: bin + delimiter + Deno.env.get("PATH") };

function copySample(sample, to) {
  const [files] = blocksIn(
    read(`${sample}/README.md`),
    "Make it yours",
    "text",
  );
  for (const file of files.split("\n")) {
    cpSync(join(ROOT, file), join(to, file));
  }
  writeFileSync(join(to, "lib/script.ts"), standIn);
}

/** The last of these commands is tsc, which checks every file that is there. */
async function setUpProject(cwd) {
  for (const command of setUp) await execute(command, { cwd, env });
}

Deno.test.beforeAll(async () => {
  writeFileSync(join(scratch, "package.json"), "{}");
  await execute(["npm", "install", "node@24"], { cwd: scratch });
  for (const broker of BROKERS) {
    for (const sample of SAMPLES) copySample(`${broker}/${sample}`, project);
  }
  await setUpProject(project);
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

function envOf({ options: { brokers = "", url = "" } }) {
  return { KAFKA_BROKERS: `${brokers}`, RABBITMQ_URL: url };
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
    const command = place.stack.use(new Script(args, { env: envOf(place) }));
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

// The page's own delays would take eleven minutes: real_handler_test.ts has those.
const SHORT_DELAYS = ["[1000, 10_000, 60_000, 600_000]", "[1000, 1000]"];

/** Each starts a receiver that has this text as its charge.ts. */
const WAYS = {
  async "in a new Node project"(place, client) {
    const [cwd, sample] = [await place.folder(), `${place.transport}/defer`];
    const receive = join(cwd, sample, "receive.ts");
    copySample(sample, cwd);
    writeFileSync(join(cwd, sample, "charge.ts"), client);
    edit([receive], [...useCharge, ["greeting.defer", place.topic]]);
    const { brokers, url } = place.options;
    edit([join(cwd, "lib/script.ts")], [
      url
        ? ["amqp://localhost:5672", url]
        : ['["localhost:9092"]', JSON.stringify(brokers)],
    ]);
    await setUpProject(cwd);
    const options = { program: join(bin, "node"), cwd };
    return place.stack.use(new Script([receive], options));
  },
  async "in the clone"(place, client) {
    const cwd = await edited(place, "defer", ...useCharge);
    writeFileSync(join(cwd, place.transport, "defer/charge.ts"), client);
    return place.script("defer:receive", [], { cwd });
  },
};

for (const [way, start] of Object.entries(WAYS)) {
  testOn(BROKERS, `the real handler charges orders ${way}`, async (place) => {
    const payments = place.stack.use(new Payments());
    const receiver = await start(
      place,
      payments.client.replace(...SHORT_DELAYS),
    );
    await receiver.prints(/^waiting/);

    // The page's order waits until the API is up.
    const line = sendOrder.replace("deno", '"$0"')
      .replace("kafka", place.transport).replace("greeting.defer", place.topic);
    const sender = place.stack.use(
      new Script(["-c", line, Deno.execPath()], {
        program: "sh",
        env: envOf(place),
      }),
    );
    assertEquals(await sender.exited, 0, sender.output);
    await receiver.prints(/^not acked .*refused/i, 2);
    assertEquals(receiver.matching(/^(deferred|rejected)/), []);

    // Each order meets these faults, one at each call, and then is paid.
    const faults = {
      declined: [402],
      redirected: [302, 302, 302],
      fatal: Array(99).fill("hangs up"), // Deno's fetch may try again itself.
      slow: ["hangs"],
      limited: [429],
      unheard: ["charges, and hangs up"],
      outage: [503, 401, 403],
      fine: [],
    };
    payments.faultOf = (id) => faults[id]?.shift();
    await payments.open();
    const unreadable = ["null", order("a\nb")];
    await place.send(
      ...unreadable,
      ...Object.keys(faults).map((id) => order(id)),
    );
    const paid = ["A-1", "fine", "limited", "outage", "slow", "unheard"];
    await receiver.prints(/^rejected/, 5);
    await until("the payments", () => payments.charged.length >= paid.length);
    assertEquals(await receiver.stop(), 0, receiver.output);

    const { charged } = payments;
    assertEquals(charged.toSorted(), paid);
    assert(charged.indexOf("outage") < charged.indexOf("fine"));
    assertEquals(receiver.matching(/^not acked .*HTTP/).length, 3);
    const letters = (await place.dlq().list()).map((letter) => [
      text(letter.body),
      header(letter, "RejectionReason"),
    ]);
    assertEquals(
      letters.sort(),
      [
        ...unreadable.map((body) => [body, "Unacceptable"]),
        [order("declined"), "DeliveryError"],
        [order("redirected"), "RetriesExhausted"],
        [order("fatal"), "RetriesExhausted"],
      ].sort(),
    );
  });
}
