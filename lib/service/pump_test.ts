// SPDX-License-Identifier: MIT

import { runInNewContext } from "node:vm";
import { assert, assertEquals, assertMatch, assertThrows } from "@std/assert";
import { bytes, memoryLog, seeded, text } from "../../compose/harness/fakes.ts";
import {
  AckAction,
  ackOnError,
  type Action,
  DeferMessageAction,
  deferMessageOnError,
  DontAckAction,
  dontAckOnError,
  type Envelope,
  type Handler,
  RejectMessageAction,
  rejectMessageOnError,
  type Wrapper,
} from "./public.ts";
import { pump } from "./pump.ts";
import * as lesson from "../pump.ts";
import { errorDetail, errorText } from "./report.ts";
import { CalmLog } from "./transport/calm-log.ts";
import { roundUp } from "./transport/receiver.ts";

const WRAPPERS = [
  [rejectMessageOnError, RejectMessageAction],
  [deferMessageOnError, DeferMessageAction],
  [dontAckOnError, DontAckAction],
  [ackOnError, AckAction],
] as [Wrapper, typeof Action][];

const throwing = (error: unknown) => () => {
  throw error;
};

/** Pumps one message, and records each step that the transport completed. */
async function deliver(handler: Handler<unknown>, {
  body = bytes('"secret"') as Uint8Array | null,
  handledCount = 0,
  redeliveries = 0,
  broken = [] as string[],
  parse = (body: Uint8Array): unknown => JSON.parse(text(body)),
} = {}) {
  const steps: string[] = [];
  const copies: Envelope[] = [];
  const thrown: unknown[] = [];
  const log = memoryLog();
  const { signal } = new AbortController();
  const store = async (step: string, copy: Envelope) => {
    await new Promise<void>((confirm) => setImmediate(confirm));
    if (broken.includes("copy")) throw new Error("disk full");
    steps.push(step);
    copies.push(copy);
  };
  const settle = (step: string) => {
    steps.push(step);
    if (broken.includes(step)) throw new Error("channel closed");
  };
  await pump({
    envelope: { id: "m1", body, key: bytes("k"), headers: { Theirs: "kept" } },
    handledCount,
    redeliveries,
    ack: () => settle("ack"),
    copyToDlq: (copy) => store("dlq", copy),
    copyToWaitQueue: (copy, delay) => store(`wait ${delay}`, copy),
  }, {
    topic: "orders",
    parse,
    handler,
    delays: [10, 20],
    roundUp: (delay) => roundUp(delay, [10, 20]),
    log,
    report(outcome, text) {
      if (outcome === "not acked") steps.push("dontAck");
      new CalmLog(log, "orders").report(outcome, text);
    },
    signal,
    stopping: signal,
  }).catch((error) => thrown.push(error));
  return { steps, copy: copies[0], thrown, lines: log.lines };
}

Deno.test("a handler that returns gets an ack", async () => {
  const seen: unknown[] = [];
  const { steps, lines } = await deliver(
    ({ id, topic, body, attempt }) => seen.push(id, topic, body, attempt),
    { handledCount: 1, redeliveries: 2 },
  );
  assertEquals(seen, ["m1", "orders", "secret", 4]);
  assertEquals([steps, lines], [["ack"], []]);
});

Deno.test("reject copies to the DLQ, then acks", async () => {
  const { steps, copy, lines } = await deliver(
    throwing(new RejectMessageAction("no such customer")),
  );
  assertEquals(steps, ["dlq", "ack"]);
  const { RejectionTimestamp, RejectionError, ...headers } = copy.headers;
  assertMatch(
    `${RejectionError}`,
    /^RejectMessageAction: no such customer\n +at /,
  );
  assert(Math.abs(Date.parse(`${RejectionTimestamp}`) - Date.now()) < 60_000);
  assertEquals({ ...copy, headers }, {
    id: "m1",
    body: bytes('"secret"'),
    key: bytes("k"),
    headers: {
      Theirs: "kept",
      OriginalTopic: "orders",
      HandledCount: 1,
      RejectionReason: "DeliveryError",
      RejectionMessage: "no such customer",
    },
  });
  assertEquals(lines, [
    "rejected m1: DeliveryError: no such customer topic=orders",
  ]);
});

Deno.test("an unwrapped error stops the pump and settles nothing", async () => {
  for (const error of [new TypeError("oops"), "text", undefined]) {
    const { steps, thrown, lines } = await deliver(throwing(error));
    assertEquals([steps, thrown], [[], [error]]);
    assertMatch(lines[0], /rejectMessageOnError.*defer.*dontAck.*ackOnError/);
  }
});

Deno.test("an unreadable body goes to the DLQ, unhandled and unlogged", async () => {
  for (const body of [bytes("secret"), bytes(""), null]) {
    const handler = deferMessageOnError(throwing(new Error("was called")));
    const { steps, copy, lines } = await deliver(handler, { body });
    assertEquals([steps, copy.body], [["dlq", "ack"], body]);
    assertMatch(
      `${copy.headers.RejectionMessage}`,
      body ? /JSON/ : /tombstone/,
    );
    assertEquals(lines, ["rejected m1: Unacceptable topic=orders"]);
  }
});

Deno.test("anything that can be thrown becomes short text", () => {
  assertEquals(errorText(undefined), "undefined");
  assertEquals(errorText("plain"), "plain");
  assertEquals(errorText(Symbol("s")), "Symbol(s)");
  assertEquals(errorText(new TypeError()), "TypeError");
  assertEquals(errorText({ message: "error-like" }), "error-like");
  assertEquals(errorText({ code: 7 }), '{"code":7}');
  assertEquals(errorText(new DontAckAction()), "DontAckAction");
  assertMatch(errorText({ id: 1n }), /can't be turned into text/);
  assertMatch(errorText(Object.create(null)), /can't be turned into text/);
  assertMatch(errorText(new Error("x".repeat(200_000))), /^x{1000}… \[cut\]$/);
});

Deno.test("for any exits and failures, no message is settled twice or lost", async () => {
  const endings = new Set<string>();
  for (let seed = 1; seed <= 1000; seed++) {
    const random = seeded(seed);
    const pick = <T>(items: readonly T[]) =>
      items[Math.floor(random() * items.length)];
    const wrappers = WRAPPERS.filter(() => random() < 0.3).map(([wrap]) =>
      wrap
    );
    if (random() < 0.5) wrappers.reverse();
    const body = pick([bytes("1"), bytes("1"), bytes("1"), bytes("{"), null]);

    // The broker's side: the one live copy is delivered until it is finished.
    let [handledCount, redeliveries] = [0, 0];
    for (let round = 0; round < 20; round++) {
      const exit = pick([
        "return",
        new Error("ordinary"),
        undefined,
        new RejectMessageAction(),
        new DeferMessageAction(),
        new DontAckAction(),
      ]);
      let mayDrop = false;
      let handler: Handler<unknown> = () => {
        const ordinary = exit === undefined || exit.constructor === Error;
        mayDrop = exit === "return" || (ordinary && wrappers[0] === ackOnError);
        if (exit !== "return") throw exit;
      };
      for (const wrap of wrappers) handler = wrap(handler);
      const broken = ["copy", "ack"].filter(() => random() < 0.25);

      const { steps, thrown } = await deliver(handler, {
        body,
        handledCount,
        redeliveries,
        broken,
      });
      const story = steps.join(",").replace(/ \d+/, "");
      const where = `seed ${seed}, round ${round}: ${story}`;
      const safe = mayDrop ? /^ack$/ : /^(dlq,ack|wait,ack|dontAck|)$/;
      assert(safe.test(story), where);
      assert(story !== "" || thrown.length === 1, where);
      endings.add(story);

      if (!story.endsWith("ack") || broken.includes("ack")) redeliveries++;
      else if (story !== "wait,ack") break;
      else [handledCount, redeliveries] = [handledCount + 1, 0];
      assert(handledCount <= 2, where);
    }
  }
  assertEquals(endings.size, 5);
});

Deno.test("a delay at the throw takes the first queue that is long enough", async () => {
  const asking = (delay: number) =>
    deliver(throwing(new DeferMessageAction("", { delay })));
  assertEquals((await asking(11)).steps, ["wait 20", "ack"]);
  assertEquals((await asking(99)).steps, ["wait 560", "ack"]);
});

Deno.test("a wrong delay in the samples' class is refused, and settles nothing", async () => {
  for (const delay of [NaN, Infinity, 2 ** 31, "5", null] as number[]) {
    const defer = new lesson.DeferMessageAction("x", { delay });
    const { steps, thrown } = await deliver(throwing(defer));
    const refusal = assertThrows(
      () => new DeferMessageAction("x", { delay }),
      TypeError,
    );
    assertEquals([steps, `${thrown}`], [[], `${refusal}`]);
  }
});

Deno.test("a slip in a defer is refused, not ignored", () => {
  const slips = [
    ["x", { delay: NaN }],
    ["x", { delay: "5" }],
    ["x", { delayMs: 5 }],
    ["x", 5000],
    [{ delay: 5 }],
  ] as unknown as [string][];
  for (const slip of slips) {
    assertThrows(
      () => new DeferMessageAction(...slip),
      TypeError,
      "then { delay: ms }: got",
    );
  }
});

Deno.test("an error's detail is capped, whatever it wraps", () => {
  const loop = new Error("x".repeat(200_000));
  loop.cause = new AggregateError([
    loop,
    "text",
    ...Array.from({ length: 99 }, () => new TypeError("t")),
  ], "many");
  const detail = errorDetail(loop);
  assert(detail.length < 8000);
  assertEquals(detail.match(/^caused by .*/gm), [
    "caused by AggregateError: many",
    "caused by text",
    ...Array(2).fill("caused by TypeError: t"),
  ]);
});

Deno.test("a defer that is too long says what the limit is", () => {
  for (const delay of [2 ** 31, Infinity]) {
    const defer = () => new DeferMessageAction("x", { delay });
    assertThrows(defer, TypeError, "at most 2147483647 ms, which is 24.8 days");
  }
});

Deno.test("a parser's own words are logged, and its cause is not", async () => {
  const cause = new SyntaxError("secret is no JSON");
  const parse = throwing(new RejectMessageAction("bad order", { cause }));
  const { lines, copy } = await deliver(() => {}, { parse });
  assertEquals(lines, ["rejected m1: Unacceptable: bad order topic=orders"]);
  assertEquals(copy.headers.RejectionMessage, "bad order: secret is no JSON");
});

Deno.test("what a parser changes, the handler's envelope doesn't show", async () => {
  const seen: Envelope[] = [];
  await deliver(({ envelope }) => seen.push(envelope), {
    parse(body: Uint8Array, envelope?: Envelope) {
      body.fill(0);
      envelope!.headers.Theirs = "changed";
    },
  });
  assertEquals(text(seen[0].body!), '"secret"');
  assertEquals(seen[0].headers, { Theirs: "kept" });
});

Deno.test("a letter has the causes of an error from another realm", async () => {
  const error = runInNewContext(
    `new TypeError("fetch failed", { cause: new Error("read ECONNRESET") })`,
  );
  const { copy } = await deliver(rejectMessageOnError(throwing(error)));
  const detail = `${copy.headers.RejectionError}`;
  assertMatch(detail, /^TypeError: fetch failed\n +at /);
  assertMatch(detail, /\ncaused by Error: read ECONNRESET\n +at /);
});
