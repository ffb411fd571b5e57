// SPDX-License-Identifier: MIT

// How the scripts answer wrong flags, wrong addresses and missing brokers.

import { assert, assertEquals, assertMatch } from "@std/assert";
import config from "../../deno.json" with { type: "json" };
import { rabbitmqAddress } from "../../lib/service/command/address.ts";
import { freePort } from "../brokers/processes.ts";
import { Script } from "../demo/script.ts";
import { BROKERS } from "../../lib/service/tests/harness.ts";

async function outcome(task, args, env) {
  const script = Script.task(task, args, { env });
  const code = await script.exited;
  return { code, output: script.lines.map(({ text }) => text).join("\n") };
}

const addressed = (port) => ({
  KAFKA_BROKERS: `localhost:${port}`,
  RABBITMQ_URL: `amqp://me:hunter2@localhost:${port}`,
});

Deno.test("all eighteen tasks give help, with net and env alone", async () => {
  const tasks = Object.keys(config.tasks).filter((t) =>
    /^(kafka|rabb)/.test(t)
  );
  assertEquals(tasks.length, 18);
  for (const task of tasks) {
    assertMatch(
      config.tasks[task].command,
      /^deno run --no-prompt --allow-net '?--allow-env=\S+ \S+\.ts$/,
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
      ["defer:dlq", ["--id", "x"], /^--id goes with.*$/],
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
    using silent = Deno.listen({ hostname: "127.0.0.1", port: 0 });
    const closed = freePort();
    const cases = [["send", closed], ["dlq", closed], [
      "receive",
      silent.addr.port,
    ]];
    await Promise.all(cases.map(async ([role, port]) => {
      const task = `${broker}:defer:${role}`;
      const { code, output } = await outcome(task, [], addressed(port));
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
      /^RabbitMQ at .*ACCESS.REFUSED.*$/,
    ],
    [{ pathname: "/nowhere" }, /^RabbitMQ at .*virtual host.*$/],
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
