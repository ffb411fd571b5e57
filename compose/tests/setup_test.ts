// SPDX-License-Identifier: MIT

// up, down and demo, each in a copy of the project with a space in its path.

import {
  existsSync,
  mkdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { serves } from "../brokers/clients.ts";
import { fromConda } from "../brokers/install.ts";
import { discardAllIn } from "../brokers/instance.ts";
import { KAFKA_VERSION } from "../brokers/java.ts";
import { RABBITMQ_VERSION } from "../brokers/local-rabbitmq.ts";
import { freePort, isFree } from "../brokers/ports.ts";
import { execute } from "../brokers/processes.ts";
import { Script } from "../demo/script.ts";
import { read } from "../tools/docs/blocks.ts";
import { resultsIn } from "../tools/junit.ts";
import { CACHE } from "../paths.ts";
import { BROKERS, copyProject, sleep } from "../harness/place.ts";

async function copyOfProject() {
  const root = await Deno.makeTempDir({ prefix: "my samples " });
  copyProject(root);
  mkdirSync(join(root, ".cache/bin"), { recursive: true });
  const ports = [freePort(), freePort()];
  const project = {
    root,
    ports,
    elsewhere: {
      KAFKA_BROKERS: `localhost:${ports[0]}`,
      RABBITMQ_URL: `amqp://localhost:${ports[1]}`,
    },
    noTools: { PATH: join(root, ".cache/bin") },
    async task([name, ...args], env) {
      const script = Script.task(name, args, { cwd: root, env });
      const code = await script.exited;
      return { code, output: script.lines.map(({ raw }) => raw).join("\n") };
    },
    async [Symbol.asyncDispose]() {
      await discardAllIn(root); // Unlike `down`, this deletes Docker's volumes.
      await Deno.remove(root, { recursive: true });
    },
  };
  return project;
}

Deno.test("up starts both brokers once, and down stops only those", async () => {
  await using project = await copyOfProject();
  const tools = join(CACHE, "tools");
  if (existsSync(tools)) symlinkSync(tools, join(project.root, ".cache/tools"));

  const up = () => project.task(["up"], project.elsewhere);
  const runs = [...await Promise.all([up(), sleep(2000).then(up)]), await up()];
  const output = runs.map(({ output }) => output).join("\n");
  assertEquals(runs.map(({ code }) => code), [0, 0, 0], output);
  assertEquals(output.match(/^Starting \w+…$/gm).length, 2);
  assertEquals(project.ports.map(isFree), [false, false]);

  assertEquals((await project.task(["down"])).code, 0);
  assertEquals(project.ports.map(isFree), [true, true]);
  assertEquals((await project.task(["up"])).code, 0); // It finds the usual ones…
  assertMatch((await project.task(["down"])).output, /not started from here/);
  for (const broker of BROKERS) assert(await serves(broker)); // …and leaves them.
});

Deno.test("down leaves a process that has taken a broker's id", async () => {
  await using project = await copyOfProject();
  await using other = new Script(["eval", "setInterval(() => {}, 1000)"]);
  const folder = join(project.root, ".cache/brokers/kafka");
  mkdirSync(folder, { recursive: true });
  const note = { started: [{ pid: other.pid, since: "1" }] };
  writeFileSync(join(folder, "started.json"), JSON.stringify(note));
  assertEquals((await project.task(["down"])).code, 0);
  Deno.kill(other.pid, "SIGCONT"); // This throws if it is gone.
});

Deno.test("with no tools, the demo says so and plays the embedded queue", async () => {
  await using project = await copyOfProject();
  const env = { ...project.elsewhere, ...project.noTools };
  const { code, output } = await project.task(["demo"], env);
  assertEquals(code, 0, output);
  assertMatch(output, /No Kafka: install .*Java/);
  assertMatch(output, /No RabbitMQ: install .*micromamba/);
  assertEquals(output.match(/^ok +embedded:/gm).length, 3);
  assert(!/ on (Kafka|RabbitMQ)/.test(output));

  const named = await project.task(["demo", "kafka:defer"], env);
  assertEquals([named.code, /embedded/.test(named.output)], [1, false]);
  assertEquals((await project.task(["demo", "kafka:retry"], env)).code, 2);
});

Deno.test("the demo fails when a sample's outcome is wrong", async () => {
  await using project = await copyOfProject();
  const file = "rabbitmq/dont-ack/receive.ts";
  const wrong = read(file).replaceAll("dontAckOnError", "rejectMessageOnError");
  writeFileSync(join(project.root, file), wrong);
  const { code, output } = await project.task([
    "demo",
    "kafka:dont-ack",
    "rabbitmq:dont-ack",
  ]);
  assertMatch(output, /^ok +kafka:dont-ack/m);
  assertMatch(output, /^FAILED rabbitmq:dont-ack +Hello #5: expected/m);
  assertEquals(code, 1);
  const rows = output.split("\n").filter((line) =>
    /^(Hello|●| +0s)/.test(line)
  );
  assert(rows.length > 14 && rows.every((row) => row.length <= 80));
});

/**
 * A stand-in that notes its arguments. Its `up` fails, and so can its engine.
 */
function fakeDocker(project) {
  const [calls, stopped] = ["calls", "stopped"].map((f) =>
    join(project.root, f)
  );
  const script = `#!/bin/sh
    [ -e '${stopped}' ] && exit 1
    [ "$2" = ls ] || echo "$BROKER_PORT $*" >> '${calls}'
    [ "$4" != up ]`;
  writeFileSync(join(project.root, ".cache/bin/docker"), script, {
    mode: 0o755,
  });
  return {
    env: { ...project.elsewhere, ...project.noTools },
    calls: () => readFileSync(calls, "utf8").trim().split("\n"),
    stopEngine: () => writeFileSync(stopped, ""),
  };
}

Deno.test("where an engine answers, up and down go through Compose", async () => {
  await using project = await copyOfProject();
  const { env, calls } = fakeDocker(project);
  assertEquals((await project.task(["up", "kafka"], env)).code, 1);
  assertEquals((await project.task(["down"], env)).code, 0);
  const [up, down] = calls();
  assertMatch(
    up,
    /^\d+ compose --file=.*kafka.yaml --project-name=\S+ up --wait$/,
  );
  assert(up.startsWith(`${project.ports[0]} `));
  assertEquals(down, up.replace("up --wait", "down"));

  // The tests' own tidying still finds the volume that `down` has kept.
  const tidy = `import { discardAllIn } from "./compose/brokers/instance.ts";
    await discardAllIn(Deno.cwd());`;
  await new Script(["eval", tidy], { cwd: project.root, env }).exited;
  assertEquals(calls().slice(2), [`${down} --volumes`]);
});

for (const task of ["up", "down"]) {
  Deno.test(`${task} isn't stuck when Docker has stopped since up`, async () => {
    await using project = await copyOfProject();
    const { env, stopEngine } = fakeDocker(project);
    await project.task(["up", "kafka"], env);
    stopEngine();
    const { code, output } = await project.task([task, "kafka"], env);
    // `up` goes on to the next way of running Kafka, which here lacks its
    // tools.
    assertMatch(output, task === "up" ? /install .*Java/ : /Kafka is stopped/);
    assertEquals(code, task === "up" ? 1 : 0);
    assertMatch(
      (await project.task(["down"], env)).output,
      /Kafka was not started/,
    );
  });
}

Deno.test("a clone made as Windows makes it passes the format check", async () => {
  await using project = await copyOfProject();
  const git = (...args) =>
    execute(["git", "-c", "core.autocrlf=true", ...args], {
      cwd: project.root,
    });
  await git("init");
  await git("add", ".");
  await git("checkout-index", "--all", "--prefix=.cache/windows/");
  const cwd = join(project.root, ".cache/windows");
  assert(!readFileSync(join(cwd, "lib/pump.ts"), "utf8").includes("\r"));
  await execute([Deno.execPath(), "fmt", "--check"], { cwd });
});

Deno.test("the Compose files are valid, pinned and on loopback", async () => {
  const [program, ...args] = await composeCommand();
  const versions = { kafka: KAFKA_VERSION, rabbitmq: RABBITMQ_VERSION };
  for (const broker of BROKERS) {
    const file = `--file=compose/${broker}.yaml`;
    const script = new Script([...args, file, "config", "--format=json"], {
      program,
    });
    assertEquals(await script.exited, 0);
    const { services } = JSON.parse(
      script.lines.map(({ raw }) => raw).join(""),
    );
    const { image, ports, healthcheck } = services[broker];
    assert(
      image.includes(`:${versions[broker]}`) && healthcheck.test.length > 0,
    );
    assert(
      ports.length > 0 && ports.every((port) => port.host_ip === "127.0.0.1"),
    );
  }
});

async function composeCommand() {
  const conda = await fromConda("docker-compose");
  return conda ? [join(conda, "bin/docker-compose")] : ["docker", "compose"];
}

Deno.test("the runner names the tests that failed or were skipped", async () => {
  const cwd = await Deno.makeTempDir();
  await Deno.writeTextFile(
    join(cwd, "a_test.ts"),
    `
    Deno.test("fine", () => {});
    Deno.test("don't <fail> & go", () => { throw new Error("<testcase "); });
    Deno.test.ignore("skipped", () => {});`,
  );
  await new Script(["test", "--no-check", "--junit-path=a.xml"], { cwd })
    .exited;
  const xml = await Deno.readTextFile(join(cwd, "a.xml"));
  await Deno.remove(cwd, { recursive: true });
  assertEquals(resultsIn(xml), {
    passed: 1,
    failed: ["don't <fail> & go", "skipped"],
  });
});
