// SPDX-License-Identifier: MIT

// The READMEs say what the code does. `deno task docs` rewrites their blocks.

import { existsSync, globSync } from "node:fs";
import { dirname, join } from "node:path";
import { assert, assertEquals, assertRejects } from "@std/assert";
import config from "../../deno.json" with { type: "json" };
import {
  gist,
  read,
  readmes,
  refreshed,
  withImports,
} from "../tools/docs/blocks.ts";
import { draw } from "../tools/docs/drawing.ts";
import { PICTURE, redrawn, runsOn } from "../tools/docs/picture.ts";
import { BROKERS } from "../brokers/kinds.ts";
import { ROOT } from "../paths.ts";

const found = (page, pattern) => [...page.matchAll(pattern)].map((m) => m[1]);
const anchors = (page) =>
  found(page, /^#+ (.+)/gm)
    .map((title) =>
      title.toLowerCase().replace(/[^\w -]/g, "").replaceAll(" ", "-")
    );

for (const file of readmes()) {
  Deno.test(`${file} is true`, async () => {
    const page = read(file);
    const unmarked = /(?<!-->\n+)^(```(?:ts|js|text)\b.*\n.*)/gm;
    assertEquals(found(page, unmarked), []);
    for (const task of found(page, /deno task ([\w:-]+)/g)) {
      assert(task in config.tasks, `no task ${task}`);
    }
    for (const link of found(page, /\]\((?!https:)([^)]+)\)/g)) {
      const [path, anchor] = link.split("#");
      const target = path ? join(dirname(file), path) : file;
      assert(existsSync(join(ROOT, target)), `no file ${link}`);
      assert(
        !anchor || anchors(read(target)).includes(anchor),
        `no heading ${link}`,
      );
    }
    assertEquals(await refreshed(page), page);
  });
}

for (const broker of BROKERS) {
  Deno.test(`${broker}: the front page's picture is true`, async () => {
    assertEquals(redrawn(read(PICTURE), await runsOn(broker)), read(PICTURE));
  });
}

Deno.test("the checker tells a false picture from another run's", async () => {
  const runs = await runsOn("rabbitmq");
  const changed = (sample, change) =>
    draw({ ...runs, [sample]: runs[sample].map(change) });

  const slower = changed("defer", (e) => ({ ...e, at: e.at * 2 }));
  assert(slower !== draw(runs));
  assertEquals(redrawn(slower, runs), slower);

  const lies = [
    changed(
      "reject",
      (e) => ({ ...e, kind: e.kind.replace("rejected", "handled") }),
    ),
    changed("dont-ack", (e) => e.number === 6 ? { ...e, at: 0 } : e),
    draw(runs).replace(/<circle cx="\d+"/, '<circle cx="0"'),
  ];
  for (const lie of lies) {
    assert(lie !== draw(runs));
    assertEquals(redrawn(lie, runs), draw(runs));
  }
});

Deno.test("the checker tells a lie from another run", async () => {
  const run = (...lines) =>
    gist(lines.map((l, i) => `10:00:0${i}.000 ${l}`).join("\n"));
  const [got3, deferred, got4] = [
    "received Hello #3",
    "deferred",
    "received Hello #4",
  ];
  assertEquals(run(got3, deferred, got4), run(got4, got3, deferred));
  assert(run(got3, deferred, got4) !== run(got3, got4, deferred));
  assertEquals(
    run("sent hello-3-0123456789ab"),
    run("sent hello-3-ba9876543210"),
  );
  assert(run("sent hello-3-0123456789ab") !== run("sent hello-4-0123456789ab"));
  assert(run("deferred for 1000 ms") !== run("deferred for 2000 ms"));

  const stale =
    "<!-- excerpt: lib/service/transport/session.ts -->\n```ts\nold\n```";
  assert((await refreshed(stale)).includes("export function sleep"));
  const moved = stale.replace(".ts", ".ts | gone | }");
  await assertRejects(() => refreshed(moved), Error, "no such lines");
});

Deno.test("the code keeps the rules that the docs state", () => {
  const files = globSync("**/*.{ts,yaml}", { cwd: ROOT });
  assert(files.length > 18 && readmes().length > 6);
  for (const file of files) {
    assert(/^(\/\/|#) SPDX-License-Identifier: MIT\n/.test(read(file)), file);
  }
  assertEquals(globSync("**/*.{js,mjs}", { cwd: ROOT }), []);
  // What a reader lifts into a service needs no Deno, flags or environment.
  for (const file of withImports(...Object.values(config.exports))) {
    const code = read(file).replace(/^\s*(\/\/|\/?\*).*/gm, "");
    assert(!/@std|Deno\.|process\.\w/.test(code), file);
  }
});

Deno.test("the lesson stands alone", () => {
  const scripts = globSync("{kafka,rabbitmq}/*/*.ts", { cwd: ROOT });
  assertEquals(scripts.length, 18);
  for (const script of scripts) {
    const [broker] = script.split("/");
    const client = broker === "kafka" ? "kafkajs" : "amqplib";
    assert(read(script).includes(`from "${client}"`), script);
    const allowed = [
      script,
      "lib/pump.ts",
      "lib/script.ts",
      `lib/${broker}.ts`,
    ];
    for (const file of withImports(script)) {
      assert(allowed.includes(file), `${script} imports ${file}`);
      assert(!/\bimport(\(|\.meta)/.test(read(file)), `${file} loads more`);
    }
  }
  assert(!/^import/m.test(read("lib/pump.ts")));
  assert(!/from "(kafkajs|amqplib)/.test(read("lib/script.ts")));
  const inLib = globSync("*", { cwd: join(ROOT, "lib") });
  assertEquals(inLib.filter((name) => !name.endsWith("_test.ts")).sort(), [
    "CHANGELOG.md",
    "README.md",
    "kafka.ts",
    "pump.ts",
    "rabbitmq.ts",
    "script.ts",
    "service",
  ]);
});

Deno.test("imports point one way, with no circles", () => {
  for (const file of globSync("**/*.ts", { cwd: ROOT })) {
    const direct = found(read(file), /^(?:import|\}).*"(\.[^"]+\.ts)";/gm);
    const beyond = withImports(
      ...direct.map((path) => join(dirname(file), path)),
    );
    assert(!beyond.includes(file), file);
  }
});
