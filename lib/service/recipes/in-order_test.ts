// SPDX-License-Identifier: MIT

import { assert, assertEquals, assertRejects } from "@std/assert";
import {
  bytes,
  memoryLog,
  message,
  text,
} from "../../../compose/harness/fakes.ts";
import {
  Action,
  actionOf,
  DeferMessageAction,
  DontAckAction,
  type Envelope,
  type Message,
  RejectMessageAction,
} from "../public.ts";
import { sleep } from "../transport/session.ts";
import { type InOrder, inOrder, type InOrderOptions } from "./in-order.ts";

/** Bodies are "a1", "a2", "b1": the letter is the key. */
function consumer(
  failing: string[],
  options: Partial<InOrderOptions<string>> = {},
) {
  const faults = new Map(failing.map((body) => [body, new Error("boom")]));
  const calls: string[] = [];
  const handled: string[] = [];
  const handler = inOrder<string>(async ({ body }) => {
    calls.push(body);
    await sleep(1);
    if (faults.has(body)) throw faults.get(body);
    handled.push(body);
  }, {
    path: ":memory:",
    key: ({ body }) => body[0],
    parse: text,
    log: memoryLog(),
    ...options,
  });
  /** As a receiver does, it acks a message that was parked. */
  const deliver = (sent: Message<string>) =>
    Promise.resolve(handler(sent)).catch((error) => {
      if (actionOf(error) !== "park") throw error;
    });
  const feed = async (...bodies: string[]) => {
    for (const body of bodies) await deliver(message(body));
  };
  const close = { [Symbol.asyncDispose]: handler.close };
  return { handler, deliver, feed, faults, calls, handled, ...close };
}

Deno.test("a failure parks its key, and a retry keeps the order", async () => {
  await using c = consumer(["a1", "a3"]);
  await c.feed("a1", "a2", "b1", "a3", "a4");
  assertEquals([c.handled, c.handler.parked()], [["b1"], 4]);
  c.faults.delete("a1");
  await c.handler.retry();
  assertEquals(c.handled, ["b1", "a1", "a2"]);
  c.faults.clear();
  await Promise.all([c.handler.retry("a"), c.feed("a5"), c.handler.retry("a")]);
  await c.feed("a6");
  assertEquals(c.handled, ["b1", "a1", "a2", "a3", "a4", "a5", "a6"]);
});

Deno.test("retries rotate between keys", async () => {
  await using c = consumer(["a1", "b1", "c1"]);
  await c.feed("a1", "b1", "a2", "c1");
  for (let i = 0; i < 4; i++) await c.handler.retry();
  assertEquals(c.calls.slice(3), ["a1", "b1", "c1", "a1"]);
});

Deno.test("the timer retries every key", async () => {
  await using c = consumer(["a1", "b1"], { retryEvery: 20, maxTries: 1000 });
  await c.feed("a1", "b1", "a2");
  c.faults.clear();
  for (let i = 0; i < 500 && c.handler.parked() > 0; i++) await sleep(10);
  assertEquals(c.handled.toSorted(), ["a1", "a2", "b1"]);
});

Deno.test("by default a key never moves past a failure", async () => {
  await using c = consumer(["a1"]);
  await c.feed("a1", "a2");
  for (let i = 0; i < 50; i++) await c.handler.retry();
  assertEquals([c.handled, c.handler.deadLetters()], [[], []]);
  c.faults.clear();
  await c.handler.retry();
  assertEquals(c.handled, ["a1", "a2"]);
});

Deno.test("a defer parks its key, and its delay is kept", async () => {
  await using c = consumer([]);
  c.faults.set("a1", new DeferMessageAction()).set(
    "b1",
    new DeferMessageAction("", { delay: 3_600_000 }),
  );
  await c.feed("a1", "a2", "b1", "b2");
  c.faults.clear();
  for (let i = 0; i < 2; i++) await c.handler.retry("b");
  c.faults.set("a1", new Error("boom"));
  await c.handler.retry("a"); // Now b has waited longest, and is not yet due.
  c.faults.clear();
  await c.handler.retry();
  assertEquals([c.handled, c.handler.parked()], [["a1", "a2"], 2]);
});

Deno.test("messages that come at once stay in order for each key", async () => {
  await using c = consumer(["a1"]);
  c.faults.set("b1", new DontAckAction());
  const atOnce = (...bodies: string[]) =>
    Promise.allSettled(bodies.map((body) => c.feed(body)));
  const results = await atOnce("a1", "a2", "b1", "b2", "b3", "c1", "c2");
  assertEquals(results.map(({ status }) => status[0]).join(""), "ffrrrff");
  c.faults.clear();
  await atOnce("b3", "b2", "b1", "b2", "b3");
  await c.handler.retry();
  assertEquals(c.handled, ["c1", "c2", "b1", "b2", "b3", "a1", "a2"]);
});

Deno.test("what is parked is what came, whatever the handler changed", async () => {
  const handler = inOrder<string>(({ envelope }) => {
    envelope.body!.reverse();
    delete envelope.headers.Kept;
    throw new Error("boom");
  }, {
    path: ":memory:",
    key: () => "k",
    parse: text,
    maxTries: 1,
    log: memoryLog(),
  });
  const sent = message("abc");
  sent.envelope.headers.Kept = "yes";
  await assertRejects(async () => await handler(sent), Action, "boom");
  const [{ envelope }] = handler.deadLetters();
  await handler.close();
  assertEquals([text(envelope.body!), envelope.headers], ["abc", {
    Kept: "yes",
  }]);
});

Deno.test("after maxTries a message is kept as a dead letter", async () => {
  await using c = consumer(["a1"], { maxTries: 5 });
  await c.feed("a1", "a2");
  for (let i = 0; i < 3; i++) await c.handler.retry();
  assertEquals(c.handler.deadLetters(), []);
  await c.handler.retry();
  const [{ key, tries, error, envelope }] = c.handler.deadLetters();
  assertEquals([key, tries, error, text(envelope.body!)], [
    "a",
    5,
    "boom",
    "a1",
  ]);
  await c.handler.retry();
  assertEquals(c.handled, ["a2"]);
  c.faults.clear();
  assertEquals(c.handler.replay(), 1);
  await c.handler.retry();
  assertEquals([c.handled, c.handler.deadLetters()], [["a2", "a1"], []]);
});

Deno.test("a letter's error has its root cause", async () => {
  await using c = consumer([], { maxTries: 1 });
  const cause = new AggregateError([new Error("connect ECONNREFUSED")]);
  c.faults.set("a1", new TypeError("fetch failed", { cause }));
  await c.feed("a1");
  const [{ error }] = c.handler.deadLetters();
  assertEquals(error, "fetch failed: connect ECONNREFUSED");
});

Deno.test("a policy that throws leaves the message parked", async () => {
  const given: string[] = [];
  await using c = consumer(["a1"], {
    maxTries: 1,
    giveUp({ envelope }) {
      if (given.push(envelope.id) === 1) throw new Error("store is down");
    },
  });
  await c.feed("a1");
  assertEquals(c.handler.parked(), 1);
  await c.handler.retry();
  assertEquals([given, c.handler.parked()], [["a1", "a1"], 0]);
});

Deno.test("a duplicate is parked once, and a reused id is no duplicate", async () => {
  await using c = consumer(["a1"]);
  await c.feed("a1", "a1", "a2", "a2");
  assertEquals(c.handler.parked(), 2);
  await c.deliver(message("a3", "a2"));
  assertEquals(c.handler.parked(), 3);
});

Deno.test("the same id and body under another key is no duplicate", async () => {
  await using c = consumer(["a1"], {
    key: ({ envelope }) => text(envelope.key!),
  });
  for (const body of ["a1", "paid", "paid"]) {
    for (const key of ["A", "B"]) {
      const sent = message(body);
      sent.envelope.key = bytes(key);
      await c.deliver(sent);
    }
  }
  c.faults.clear();
  for (const key of ["A", "B"]) await c.handler.retry(key);
  assertEquals(c.handled, ["a1", "paid", "a1", "paid"]);
});

Deno.test("a duplicate is the same in all that its sender said", async () => {
  await using c = consumer(["a1"], { key: () => "a", tombstone: () => "" });
  await c.feed("a1");
  const deliver = (more: Partial<Envelope>) => {
    const sent = message("", "one id");
    return c.deliver({ ...sent, envelope: { ...sent.envelope, ...more } });
  };
  const different: Partial<Envelope>[] = [
    {},
    { body: null },
    { key: bytes("k") },
    { headers: { A: bytes("1"), B: 2 } },
    { headers: { A: bytes("2"), B: 2 } },
    { exchange: "shop", routingKey: "paid" },
    { exchange: "shop", routingKey: "shipped" },
    { properties: { type: "refund" } },
  ];
  for (const more of [...different, ...different]) await deliver(more);
  await deliver({ deliveries: 2, timestamp: 1 });
  await deliver({ headers: { B: 2, HandledCount: 0, A: bytes("1") } });
  assertEquals(c.handler.parked(), 1 + different.length);
});

Deno.test("past the cap it stops acknowledging", async () => {
  await using c = consumer(["a1", "b1"], { maxParked: 2 });
  await c.feed("a1", "a2", "a2", "c1");
  await assertRejects(
    () => c.feed("a3"),
    DontAckAction,
    "2 messages are parked",
  );
  await assertRejects(() => c.feed("b1"), DontAckAction);
  assertEquals([c.handled, c.handler.parked()], [["c1"], 2]);
});

Deno.test("actions pass through, and are honoured on a retry", async () => {
  await using c = consumer(["b1", "c1"]);
  c.faults.set("a1", new RejectMessageAction());
  await assertRejects(() => c.feed("a1"), RejectMessageAction);
  await c.feed("b1", "c1");
  c.faults.set("b1", new RejectMessageAction()).set("c1", new DontAckAction());
  await c.handler.retry("b");
  for (let i = 0; i < 9; i++) await c.handler.retry("c");
  assertEquals(c.handler.deadLetters().map(({ key }) => key), ["b"]);
  assertEquals(c.handler.parked(), 1);
});

Deno.test("a parked message keeps its bytes, key and headers", async () => {
  await using c = consumer(["a1"], { maxTries: 1, key: () => "'\0\ud800" });
  const sent = message("a1", "id\0");
  sent.envelope.key = Uint8Array.of(0, 255);
  sent.envelope.headers = { Raw: bytes("x"), Count: 2 };
  await c.deliver(sent);
  const [{ key, envelope }] = c.handler.deadLetters();
  assertEquals([key, envelope.id], ["'\0\ud800", "id\0"]);
  assertEquals([...envelope.key!], [0, 255]);
  assertEquals(text(envelope.headers.Raw as Uint8Array), "x");
  assertEquals(envelope.headers.Count, 2);
});

Deno.test("a parked message's own headers are typed, however stored", async () => {
  await using c = consumer(["a1"], { maxTries: 1 });
  const sent = message("a1");
  sent.envelope.headers = { HandledCount: bytes("2") }; // As Kafka gives it.
  await c.deliver(sent);
  const [{ envelope }] = c.handler.deadLetters();
  assertEquals(envelope.headers, { HandledCount: 2 });
});

const atOnce = (body: string) => ({ ...message(body), concurrency: 1 });

Deno.test("a handler can await a retry, at a concurrency of 1", async () => {
  const handled: string[] = [];
  let isFixed = false;
  const handler: InOrder<string> = inOrder<string>(async ({ body }) => {
    if (body === "a1" && !isFixed) throw new Error("boom");
    isFixed = true;
    if (body === "fix") await handler.retry("a");
    handled.push(body);
  }, {
    path: ":memory:",
    key: (m) => m.body[0],
    parse: text,
    log: memoryLog(),
  });
  await assertRejects(async () => await handler(atOnce("a1")), Action);
  for (const body of ["fix", "b1"]) await handler(atOnce(body));
  await handler.close();
  assertEquals(handled, ["a1", "fix", "b1"]);
});

Deno.test("keys that are slow to fail don't starve the others", async () => {
  const calls: string[] = [];
  const handler = inOrder<string>(async ({ body, attempt }) => {
    calls.push(body);
    if (body === "live") return;
    if (attempt > 1) await sleep(200);
    throw new Error("boom");
  }, {
    ...{ path: ":memory:", parse: text, log: memoryLog() },
    ...{ key: ({ body }) => body, retryEvery: 50 },
  });
  for (const body of "abc") {
    await assertRejects(async () => await handler(atOnce(body)), Action);
  }
  while (calls.filter((body) => body === "c").length < 2) {
    await handler(atOnce("live"));
    await sleep(0);
  }
  await handler.close();
  const between = calls.lastIndexOf("c") - calls.lastIndexOf("a");
  assert(between > 6, `only ${between} calls in two retries' time`);
});
