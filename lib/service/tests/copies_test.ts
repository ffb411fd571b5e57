// SPDX-License-Identifier: MIT

// Every transport: what a copy holds, and whose headers count.

import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { execute } from "../../../compose/brokers/processes.ts";
import { ROOT } from "../../../compose/paths.ts";
import {
  DeferMessageAction,
  deferMessageOnError,
  rejectMessageOnError,
} from "../public.ts";
import { audit } from "../recipes/audit.ts";
import { letterText } from "../text.ts";
import { text } from "../../../compose/harness/fakes.ts";
import {
  fail,
  header,
  newPlace,
  testOn,
  TRANSPORTS,
} from "../../../compose/harness/place.ts";

const reversing = (bytes) => text(bytes.reverse());

function vandal({ envelope }) {
  delete envelope.headers.Theirs;
  envelope.headers.Added = "no";
  envelope.body.fill(0);
  envelope.key?.fill(0);
}

testOn(TRANSPORTS, "a copy is what the broker delivered", async (place) => {
  const sent = { body: "abc", key: "k", headers: { Theirs: "kept" } };
  await place.broker.send(place.topic, sent);
  const receiver = await place.listen(
    deferMessageOnError((message) => {
      assertEquals(header(message.envelope, "Theirs"), "kept");
      vandal(message);
      return fail();
    }),
    { parse: reversing },
  );
  const [letter] = await place.letters(1);
  assertEquals(receiver.bodies(), ["cba", "cba"]);
  assertEquals(
    [
      text(letter.body),
      header(letter, "Theirs"),
      header(letter, "RejectionMessage"),
    ],
    ["abc", "kept", "boom"],
  );
  assert(!("Added" in letter.headers));
  if (place.transport !== "rabbitmq") assertEquals(text(letter.key), "k");
});

testOn(TRANSPORTS, "so is an audit copy", async (place) => {
  await using trail = await newPlace(place.transport);
  await place.broker.send(place.topic, {
    body: "abc",
    headers: { Theirs: "kept" },
  });
  const handler = audit(vandal, { sender: trail.broker, topic: trail.topic });
  await place.listen(handler, { parse: reversing });
  const auditor = await trail.listen();
  await auditor.sees(1);
  const [{ body, envelope }] = auditor.seen;
  assertEquals([body, header(envelope, "Theirs")], ["abc", "kept"]);
});

testOn(TRANSPORTS, "forwarded headers count for nothing", async (place) => {
  const next = await newPlace(
    place.transport,
    place.transport === "embedded" ? place.options : undefined,
  );
  place.stack.use(next);
  const delays = [10, 10];
  const b = await next.listen(deferMessageOnError(fail), { delays });
  const a = await place.listen(async ({ body, attempt, envelope }) => {
    if (body !== "first") return;
    if (attempt < 3) throw new DeferMessageAction();
    const headers = { ...envelope.headers, ReplayCount: 5 };
    await place.broker.send(next.topic, { ...envelope, headers });
    await place.broker.send(place.topic, { body: "to itself", headers });
  }, { delays });
  await place.send("first");
  await Promise.all([a.sees(4), b.logs(/^rejected/)]);
  assertEquals(a.seen.map(({ attempt }) => attempt), [1, 2, 3, 1]);
  assertEquals(b.seen.map(({ attempt }) => attempt), [1, 2, 3]);
  const [letter] = await next.dlq().list();
  assertEquals(header(letter, "OriginalTopic"), next.topic);
  assertEquals(await next.dlq().replay(), 1);
});

testOn(TRANSPORTS, "a parser's action is obeyed", async (place) => {
  let calls = 0;
  const parse = (body) => {
    if (++calls === 1) throw new DeferMessageAction("the registry is down");
    return text(body);
  };
  const receiver = await place.listen(() => {}, { parse });
  await place.send("a");
  await receiver.sees(1);
  assertEquals(receiver.seen[0].attempt, 2);
  assertEquals(await place.dlq().list(), []);
});

testOn(
  ["embedded"],
  "a minified second copy's actions are obeyed",
  async (place) => {
    const file = `${await place.folder()}/pump.js`;
    await execute([
      "npx",
      "-y",
      "esbuild@0.25",
      "lib/pump.ts",
      "--bundle",
      "--minify",
      "--format=esm",
      "--platform=node",
      `--outfile=${file}`,
    ], { cwd: ROOT });
    const other = await import(`file://${file}`);
    assert(other.RejectMessageAction.name !== "RejectMessageAction");
    const handlers = {
      thrown: deferMessageOnError(() =>
        Promise.reject(new other.RejectMessageAction("no"))
      ),
      wrapped: other.rejectMessageOnError(fail),
      ours: other.ackOnError(rejectMessageOnError(fail)),
    };
    await place.listen((message) => handlers[message.body](message));
    await place.send(...Object.keys(handlers));
    assertEquals(
      (await place.letters(3)).map((letter) =>
        header(letter, "RejectionReason")
      ),
      Array(3).fill("DeliveryError"),
    );
  },
);

testOn(
  TRANSPORTS,
  "a letter has the error's type, cause and stack",
  async (place) => {
    function saveLedger() {
      throw new Error("could not save", {
        cause: new RangeError("ledger is closed"),
      });
    }
    const receiver = await place.listen(rejectMessageOnError(saveLedger));
    await place.broker.send(place.topic, { id: "m1", body: "a" });
    const [letter] = await place.letters(1);
    assertEquals(
      receiver.lines.at(-1),
      `rejected m1: DeliveryError: could not save: ledger is closed topic=${place.topic}`,
    );
    assertMatch(
      header(letter, "RejectionError"),
      /^Error: could not save\n +at saveLedger [^]*\ncaused by RangeError: ledger is closed\n +at saveLedger/,
    );
    assertMatch(
      letterText(letter),
      /could not save, caused by RangeError: ledger is closed"/,
    );
    assert(!letterText(letter).includes("saveLedger"));
  },
);

testOn(TRANSPORTS, "nothing works after close", async (place) => {
  const closed = await place.connect();
  await closed.close();
  const { topic } = place;
  await assertRejects(
    () => closed.send(topic, { body: "a" }),
    Error,
    "is closed",
  );
  await assertRejects(
    () => closed.deadLetters({ topic }).purge(),
    Error,
    "is closed",
  );
  await assertRejects(
    () => place.start(() => {}, { via: closed }).done,
    Error,
    "is closed",
  );
});
