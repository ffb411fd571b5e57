// SPDX-License-Identifier: MIT

// A reader edits a sample: as the pages say to, and as comes naturally.

import { cpSync, existsSync } from "node:fs";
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
  until,
} from "../harness/place.ts";
import { freePort } from "../brokers/ports.ts";
import { execute } from "../brokers/processes.ts";
import { Script } from "../demo/script.ts";
import { SAMPLES } from "../demo/story.ts";
import { ROOT } from "../paths.ts";
import { read, withImports } from "../tools/docs/blocks.ts";
import { commandsIn, diffsIn, edited, together } from "./edited.ts";

const IMPORT = 'import * as script from "../../lib/script.ts";';
const HANDLER = "({ body, attempt }) => {";
const texts = (lines) => lines.map(({ text }) => text);

/** Plays a section of lib/README.md with its first diff, and then with both. */
async function beforeAndAfter(heading, play) {
  const page = read("lib/README.md");
  const [mistake, cure] = diffsIn(page, heading);
  return await together(
    BROKERS.flatMap((broker) =>
      [mistake, [...mistake, ...cure]].map(async (edits) => {
        await using place = await newPlace(broker);
        const cwd = await edited(place, "reject", ...edits);
        return await play(commandsIn(page, heading, place, cwd), place);
      })
    ),
  );
}

Deno.test("an order comes twice, and its business key has it charged once", async () => {
  const charges = await beforeAndAfter(
    "It can come twice",
    async ([send, crash, restart]) => {
      assertEquals(await send().exited, 0);
      const first = crash();
      assertEquals(await first.exited, 1);
      assertEquals(first.lines.at(-1).text, "charges: 1");
      const [{ text }] = await restart().prints(/^charges/);
      return text;
    },
  );
  assertEquals(charges, BROKERS.flatMap(() => ["charges: 2", "charges: 1"]));
});

Deno.test("a forgotten await loses the message", async () => {
  const letters = await beforeAndAfter(
    "Break it: forget an `await`",
    async ([receive, send], place) => {
      const first = receive();
      await first.prints(/^waiting/);
      send();
      await first.prints(/the database refused it$/);
      const crashed = first.matching(/^handled Hello #2/).length > 0;
      assertEquals(await (crashed ? first.exited : first.stop()), +crashed);
      await place.send(greeting(3));
      const [next] = await receive().prints(/^received/);
      assertMatch(next.text, /Hello #3/);
      return (await place.dlq().list()).map(({ body }) => text(body));
    },
  );
  assertEquals(letters, BROKERS.flatMap(() => [[], [greeting(2)]]));
});

testOn(
  BROKERS,
  "the line and the letter say what went wrong",
  async (place) => {
    const failing = `async ${HANDLER}
    if (body.number === 1) await fetch("http://127.0.0.1:${freePort()}");
    if (body.number === 2) throw new AggregateError([new Error("connect ETIMEDOUT")]);
    if (body.number === 3) throw { code: "E_QUOTA" };`;
    const cwd = await edited(place, "reject", [HANDLER, failing]);
    await place.send(...range(3).map(greeting));
    const receive = place.script("reject:receive", [], { cwd });
    const lines = texts(await receive.prints(/^rejected/, 3));
    const letters = await place.dlq().list();
    [/ECONNREFUSED|Connection refused/, /ETIMEDOUT/, /E_QUOTA/].forEach(
      (cause, i) => {
        assertMatch(lines[i], cause);
        assertMatch(header(letters[i], "RejectionMessage"), cause);
      },
    );
  },
);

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
  const start = (...flags) =>
    place.stack.use(
      new Script(["run", "-qA", file, "--topic", place.topic, ...flags], {
        cwd,
      }),
    );
  const viewer = start();
  await viewer.prints(/^dead letter 1 1/);
  assertEquals(await viewer.stop(), 0);
  const purge = start("--purge");
  assertEquals([await purge.exited, purge.lines[0].text], [
    2,
    "unknown flag --purge: see --help",
  ]);
});

const deferring = (sample, options) => [
  [IMPORT, `${IMPORT} import { DeferMessageAction } from "../../lib/pump.ts";`],
  [
    `new Error("${
      sample === "defer" ? "the service is busy" : "multiples of 5 hit a bug"
    }")`,
    `new DeferMessageAction("x", ${options})`,
  ],
];

const CANNOT_OBEY = {
  "a delay that it lacks": [
    "defer",
    deferring("defer", "{ delay: 30000 }"),
    /add 30000 to delays$/,
  ],
  "no delays at all": [
    "reject",
    deferring("reject", "{}"),
    /start from the defer sample: it does all three actions$/,
  ],
  "delays, and nothing else": ["reject", [
    ...deferring("reject", "{}"),
    ["handler, log }", "handler, log, delays: [10] }"],
  ], /start from the defer sample: it does all three actions$/],
  "no wrapper": [
    "reject",
    [["rejectMessageOnError<script.Greeting>", ""]],
    /hit a bug$/,
  ],
};

async function stopsUnacked(broker, [sample, edits, said]) {
  await using place = await newPlace(broker);
  const cwd = await edited(place, sample, ...edits);
  await place.send(greeting(15));
  const receive = place.script(`${sample}:receive`, [], { cwd });
  assertEquals(await receive.exited, 1);
  assertMatch(receive.lines.at(-1).text, said);
  assertEquals(receive.matching(/^received/).length, 1);
  await (await place.listen()).sees(1);
  assertEquals(await place.dlq().list(), []);
}

for (const broker of BROKERS) {
  Deno.test(`${broker}: a sample that can't obey a throw stops, unacked`, async () => {
    await together(
      Object.values(CANNOT_OBEY).map((c) => stopsUnacked(broker, c)),
    );
  });
}

/** Puts `code` at the top of a sample's handler, with every action in reach. */
const atTopOfHandler = (code) => [
  [IMPORT, `${IMPORT} import * as actions from "../../lib/pump.ts";`],
  [HANDLER, `${HANDLER} log.info("attempt " + attempt); ${code}`],
];
const attemptsOf = (script) =>
  script.matching(/^attempt/).map(({ text }) => Number(text.split(" ")[1]));

for (const sample of SAMPLES) {
  testOn(BROKERS, `${sample}: attempt counts don't-acks`, async (place) => {
    const givingUp = atTopOfHandler(`
      if (body.number === 2) return log.info("done");
      if (attempt > 3) throw new actions.RejectMessageAction("gave up");
      throw new actions.DontAckAction("down");`);
    const cwd = await edited(place, sample, ...givingUp);
    await place.send(greeting(1), greeting(2));
    const receive = place.script(`${sample}:receive`, [], { cwd });
    await receive.prints(/^done/);
    assertEquals(attemptsOf(receive), [1, 2, 3, 4, 1]);
    assertEquals((await place.dlq().list()).length, 1);
  });
}

testOn(
  BROKERS,
  "returned actions are obeyed, and a don't-ack uses up no delay",
  async (place) => {
    place.delaysUsed.add(50);
    const inTurn = atTopOfHandler(`
      const turn = globalThis.turn = (globalThis.turn ?? 0) + 1;
      if (turn % 3 === 0) return new actions.DeferMessageAction("busy");
      return new actions.DontAckAction("down");`);
    const cwd = await edited(place, "defer", ...inTurn);
    await place.send(greeting(1));
    const receive = place.script("defer:receive", ["--delays", "50"], { cwd });
    await receive.prints(/^rejected .*: RetriesExhausted: busy$/);
    assertEquals(attemptsOf(receive), [1, 2, 3, 2, 3, 4]);
    assertEquals((await place.dlq().list()).length, 1);
  },
);

testOn(
  BROKERS,
  "the page's way out of a don't-ack that never succeeds",
  async (place) => {
    const page = read(`${place.transport}/dont-ack/README.md`);
    const [diff] = diffsIn(page, "If it never succeeds");
    const cwd = await edited(place, "dont-ack", ...diff);
    const failing = ["--failures", "99"];
    await place.send(greeting(5), greeting(6));
    const stuck = place.script("dont-ack:receive", failing);
    await stuck.prints(/^not acked/);
    assertEquals(await stuck.stop(), 0);

    const freed = place.script("dont-ack:receive", failing, { cwd });
    await freed.prints(/^handled Hello #6/);
    assertEquals(await freed.stop(), 0);
    assertEquals(await place.task("dont-ack:dlq", "--replay").exited, 0);
    await place.script("dont-ack:receive", ["--failures", "0"])
      .prints(/^handled Hello #5/);
  },
);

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
  BROKERS,
  "a delay that isn't whole is refused at the start",
  async (place) => {
    place.delaysUsed.add(500).add(750).add(1125);
    const growing = "[0, 1, 2, 3].map((n) => 500 * 1.5 ** n)";
    const cwd = await edited(place, "defer", ["[1000, 2000, 4000]", growing]);
    await place.send(greeting(3));
    const receive = place.script("defer:receive", [], { cwd });
    assertEquals([await receive.exited, receive.lines.length], [1, 1]);
    assertMatch(receive.output, /retry\.1687\.5/);
  },
);

testOn(
  ["kafka"],
  "two groups each have their own retries and DLQ",
  async (place) => {
    async function start(name, failures) {
      const group = ["groupId = topic;", `groupId = topic + ".${name}";`];
      const cwd = await edited(place, "defer", group);
      const flags = ["--failures", failures, "--delays", "50,50"];
      const receive = place.script("defer:receive", flags, { cwd });
      await receive.prints(/^waiting/);
      return receive;
    }
    const [healthy, failing] = [await start("a", "0"), await start("b", "9")];
    await place.send(greeting(3));
    await failing.prints(/^rejected/);
    await place.send(greeting(4));
    await healthy.prints(/^handled Hello #4/);
    assertEquals(healthy.matching(/^received Hello #3/).length, 1);
    const letters = (name) =>
      place.dlq({ group: `${place.topic}.${name}` }).list();
    assertEquals([(await letters("a")).length, (await letters("b")).length], [
      0,
      1,
    ]);
  },
);

testOn(["rabbitmq"], "with prefetch(10), nothing is lost", async (place) => {
  const cwd = await edited(
    place,
    "dont-ack",
    ["prefetch(1)", "prefetch(10)"],
    [HANDLER, `async ${HANDLER} await sleep(Math.random() * 50);`],
  );
  await place.send(...range(40).map(greeting));
  const first = place.script("dont-ack:receive", [], { cwd });
  await first.prints(/^handled Hello #5$/);
  assertEquals(
    first.matching(/^received Hello #5 /).map(({ text }) => text.at(-2)),
    ["1", "2", "3"],
  );
  assertEquals(await first.stop(), 0, first.output);
  const second = place.script("dont-ack:receive", [], { cwd });
  const handled = () =>
    [first, second].flatMap((r) => texts(r.matching(/^handled/)));
  await until("all forty", () => new Set(handled()).size === 40);
});

testOn(["kafka"], "a partitioner that misses loses nothing", async (place) => {
  const usual = "helper.PRODUCER_OPTIONS";
  const odd = `{ ...${usual}, createPartitioner: () => () => 7 }`;
  const cwd = await edited(place, "reject", [usual, odd]);
  await place.send(greeting(5));
  const receive = place.script("reject:receive", [], { cwd });
  const [{ text }] = await receive.prints(/^(not acked|rejected)/);
  assertMatch(text, /^not acked .*did not confirm it/);
});
