// SPDX-License-Identifier: MIT

// How the scripts answer wrong flags, wrong addresses and missing brokers.

import { assert, assertEquals, assertMatch } from "@std/assert";
import config from "../../deno.json" with { type: "json" };
import { rabbitmqAddress } from "../../lib/service/command/address.ts";
import { freePort, isListening } from "../brokers/ports.ts";
import { Script } from "../demo/script.ts";
import { OwnBroker } from "../harness/own-brokers.ts";
import { BROKERS, until } from "../harness/place.ts";

async function outcome(task, args, env) {
  const script = Script.task(task, args, { env });
  const code = await script.exited;
  return { code, output: script.lines.map(({ text }) => text).join("\n") };
}

const addressed = (port) => ({
  KAFKA_BROKERS: `localhost:${port}`,
  RABBITMQ_URL: `amqp://me:hunter2@localhost:${port}`,
});

Deno.test("all eighteen tasks give help, with few permissions", async () => {
  const tasks = Object.keys(config.tasks).filter((t) =>
    /^(kafka|rabb)/.test(t)
  );
  assertEquals(tasks.length, 18);
  for (const task of tasks) {
    assertMatch(
      config.tasks[task].command,
      /^deno run --no-prompt --allow-net '?--allow-env=\S+ (--preload=\S+ \S+dlq|\S+(send|receive))\.ts$/,
    );
    const { code, output } = await outcome(task, ["--help"]);
    assertEquals(code, 0);
    assert(output.includes(`(greeting.${task.split(":")[1]})`), output);
  }
});

for (const broker of BROKERS) {
  Deno.test(`${broker}: a wrong flag or address is one line, exit 2`, async () => {
    const env = { KAFKA_BROKERS: "a:b", RABBITMQ_URL: "http://x" };
    const cases = [
      ["reject:receive", ["--delays", "1"], /^unknown flag --delays.*$/],
      ["defer:send", ["--count", "a\nb"], /^--count must be .*"a\\nb"$/],
      [
        "defer:send",
        ["--body", "x", "--count", "2"],
        /^--body is sent once.*$/,
      ],
      ["defer:dlq", ["--replay", "--purge"], /^choose --replay or --purge.*$/],
      ["defer:dlq", ["--reason", "Nope"], /^--reason must be one of.*$/],
      ["defer:dlq", ["stray"], /^unknown flag stray.*$/],
      ["defer:send", [], /^(KAFKA_BROKERS|RABBITMQ_URL) must .*$/],
      ["defer:receive", [], /^(KAFKA_BROKERS|RABBITMQ_URL) must .*$/],
      ["defer:dlq", [], /^(KAFKA_BROKERS|RABBITMQ_URL) must .*$/],
    ];
    for (const [task, args, line] of cases) {
      const { code, output } = await outcome(`${broker}:${task}`, args, env);
      assertMatch(output, line);
      assertEquals(code, 2);
    }
  });

  Deno.test(`${broker}: an unreachable broker is one line, exit 1`, async () => {
    const port = freePort();
    const cases = [["send"], ["receive"], ["dlq"], ["dlq", "--replay"]];
    await Promise.all(cases.map(async ([role, ...args]) => {
      const task = `${broker}:defer:${role}`;
      const { code, output } = await outcome(task, args, addressed(port));
      const line = `^can't reach \\w+ at localhost:${port}: \\w.*deno task up$`;
      assertMatch(output, new RegExp(line));
      assert(!output.includes("hunter2"));
      assertEquals(code, 1);
    }));
  });
}

Deno.test("rabbitmq: a refused login names the cause, not the password", async () => {
  const wrong = [
    [
      { username: "nobody", password: "hunter2" },
      /^.*ACCESS.REFUSED.*$/,
    ],
    [{ pathname: "/nowhere" }, /^.*virtual host.*$/],
  ];
  for (const [parts, line] of wrong) {
    const { href } = Object.assign(new URL(rabbitmqAddress().url), parts);
    const env = { RABBITMQ_URL: href };
    const { code, output } = await outcome("rabbitmq:defer:receive", [], env);
    assertMatch(output, line);
    assert(!/hunter2|deno task up/.test(output), output);
    assertEquals(code, 1);
  }
});

Deno.test("a port of the wrong kind is named, with the likely cause", async () => {
  await using own = new OwnBroker("rabbitmq");
  const { port: plain, secondPort: management } = own.instance;
  const tls = freePort();
  own.instance.settings = {
    ssl_listeners: `[{"127.0.0.1",${tls}}]`,
    ssl_options: "[{sni_hosts,[]}]", // TLS starts with this, and no certificate.
  };
  await own.start();
  for (const port of [management, tls]) {
    await until(`port ${port}`, () => isListening(port));
  }
  const cases = [
    ["amqp", management, "management port"],
    ["amqp", tls, "needs amqps://"],
    ["amqps", plain, "no TLS on this port. Use amqp://"],
    ["amqps", management, "no TLS on this port"],
  ];
  for (const [scheme, port, cause] of cases) {
    const env = { RABBITMQ_URL: `${scheme}://me:hunter2@127.0.0.1:${port}` };
    await Promise.all(["send", "receive", "dlq"].map(async (role) => {
      const { code, output } = await outcome(`rabbitmq:defer:${role}`, [], env);
      assertMatch(
        output,
        RegExp(`^RabbitMQ at 127.0.0.1:${port} .*${cause}.*$`),
      );
      assertEquals([code, output.includes("hunter2")], [1, false]);
    }));
  }

  // To kafkajs, one TLS port is like another.
  const env = { KAFKA_BROKERS: `127.0.0.1:${tls}` };
  const { code, output } = await outcome("kafka:defer:send", [], env);
  assertMatch(output, RegExp(`^Kafka at 127.0.0.1:${tls} hung up.*TLS.*$`));
  assertEquals(code, 1);
});

/** Runs `code` with lib/script.ts as `script`. */
async function withScript(code, args = [], env = {}) {
  const file = await Deno.makeTempFile({ suffix: ".ts" });
  const module = JSON.stringify(import.meta.resolve("../../lib/script.ts"));
  await Deno.writeTextFile(file, `import * as script from ${module}; ${code}`);
  const run = new Script(["run", "-A", "--config=deno.json", file, ...args], {
    env,
  });
  const exit = await run.exited.finally(() => Deno.remove(file));
  return { exit, output: run.lines.map(({ text }) => text).join("\n") };
}

const DEFAULTS = {
  topic: "t",
  count: 9,
  interval: 5,
  body: null,
  delays: [1],
  fixed: false,
};
const flagsFrom = (args) =>
  withScript(
    `console.log(JSON.stringify(script.readFlags(${
      JSON.stringify(DEFAULTS)
    })))`,
    args,
  );

Deno.test("flags are read as people type them", async () => {
  const cases = [
    [[], {}],
    [["--count", "3", "--interval=0"], { count: 3, interval: 0 }],
    [["--", "--count", " 3 ", "--fixed"], { count: 3, fixed: true }],
    [["--fixed", "--count", "2147483647"], { count: 2 ** 31 - 1, fixed: true }],
    [["--fixed=false"], {}],
    [["--delays", "1000, 2000,"], { delays: [1000, 2000] }],
    [["--topic", "007"], { topic: "007" }],
    [["--body", ""], { body: "" }],
    [["--body=-5"], { body: "-5" }],
    [["--body=--help"], { body: "--help" }],
    [["--body", " a=b\n007 ", "--count", "1"], {
      body: " a=b\n007 ",
      count: 1,
    }],
  ];
  for (const [args, read] of cases) {
    const { output } = await flagsFrom(args);
    assertEquals(JSON.parse(output), { ...DEFAULTS, ...read });
  }
});

Deno.test("a wrong flag is named", async () => {
  const cases = [
    [["--cuont", "3"], "unknown flag --cuont"],
    [["-x"], "unknown flag -x"],
    [["5"], "unknown flag 5"],
    [["--count"], "--count needs a value"],
    [["--body", "--count", "1"], "--body needs a value"],
    [["--body", "-5"], "If it is a value, write --flag=-5"],
    [["--count=-1"], "--count must be a whole number"],
    [["--count", "1.5"], 'got "1.5"'],
    [["--count", ""], 'got ""'],
    [["--interval", "2147483648"], "--interval must be"],
    [["--delays", "1s,2s"], 'got "1s,2s"'],
    [["--delays", "1,,2"], "--delays must be"],
    [["--topic", "a b"], "--topic must be"],
    [["--topic", "--count"], "--topic needs a value"],
    [["--fixed=no"], "--fixed must be"],
  ];
  for (const [args, error] of cases) {
    const { exit, output } = await flagsFrom(args);
    assert(exit === 2 && output.includes(error), `${args}: ${output}`);
  }
});

Deno.test("addresses are read as people type them", async () => {
  using listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  const here = `127.0.0.1:${listener.addr.port}`;
  const read = (call, env) =>
    withScript(`console.log(String(await script.${call}()))`, [], env);
  const KAFKA_BROKERS = ` ${here}, PLAINTEXT://${here}/,localhost,`;
  assertEquals(
    (await read("kafkaBrokers", { KAFKA_BROKERS })).output,
    `${here},${here},localhost:9092`,
  );
  const urls = {
    [` ${here} `]: `amqp://${here}`,
    [`amqps://u:p@ss@${here}/v?a=1`]: `amqps://u:p%40ss@${here}/v?a=1`,
  };
  for (const [RABBITMQ_URL, url] of Object.entries(urls)) {
    assertEquals((await read("rabbitmqUrl", { RABBITMQ_URL })).output, url);
  }
  const wrong = [
    "http://u:4242@localhost",
    "amqp://u:4242#x@localhost",
    "amqp://u:4242/x@localhost",
  ]
    .map((RABBITMQ_URL) => read("rabbitmqUrl", { RABBITMQ_URL }));
  wrong.push(read("kafkaBrokers", { KAFKA_BROKERS: "u:4242@localhost:9092" }));
  for (const { exit, output } of await Promise.all(wrong)) {
    assert(exit === 2 && !output.includes("4242"), output);
  }
});

Deno.test("a Kafka address that is no host:port is named, exit 2", async () => {
  const wrong = [
    "http://localhost:9092",
    "SSL://localhost:9093",
    "localhost:9092/topic",
    "localhost:0",
    "localhost:65536",
    ":9092",
  ];
  for (const address of wrong) {
    const env = { KAFKA_BROKERS: `localhost:9092,${address}` };
    assertEquals(await withScript("await script.kafkaBrokers()", [], env), {
      exit: 2,
      output: `KAFKA_BROKERS must be host:port pairs: got "${address}"`,
    });
  }
});
