// SPDX-License-Identifier: MIT

import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import {
  AckAction,
  ackOnError,
  type Action,
  DeferMessageAction,
  deferMessageOnError,
  type Delivery,
  DontAckAction,
  dontAckOnError,
  type Handler,
  type Headers,
  pump,
  RejectMessageAction,
  rejectMessageOnError,
  type Wrapper,
} from "./pump.ts";

const throwing = (error: unknown) => () => {
  throw error;
};

/** Pumps one message, and notes each step that the broker has completed. */
async function deliver(
  handler: Handler<unknown>,
  more: Partial<Delivery> = {},
  parse = (body: Uint8Array): unknown =>
    JSON.parse(new TextDecoder().decode(body)),
) {
  const [steps, lines] = [[] as string[], [] as string[]];
  let copy: Headers = {};
  async function store(step: string, headers: Headers) {
    await new Promise((confirm) => setTimeout(confirm));
    steps.push(step);
    copy = headers;
  }
  const acked = await pump({
    id: "m1",
    body: new TextEncoder().encode('"secret"'),
    headers: { Theirs: "kept" },
    ack: () => steps.push("ack"),
    dontAck: () => steps.push("dontAck"),
    copyToDlq: (headers) => store("dlq", headers),
    copyToWaitQueue: (headers, ms) => store(`wait ${ms}`, headers),
    ...more,
  }, {
    topic: "orders",
    parse,
    handler,
    delays: [10, 20],
    log: { warn: (line) => lines.push(line) },
  }).catch((error) => error);
  return { acked, steps, lines, copy };
}

const deferred = (HandledCount: unknown) => ({
  headers: { OriginalTopic: "orders", HandledCount },
});

Deno.test("a handler that returns gets an ack", async () => {
  const seen: unknown[] = [];
  const { acked, steps, lines } = await deliver(
    ({ id, body, attempt }) => seen.push(id, body, attempt),
    { ...deferred("1"), redeliveries: 2 },
  );
  assertEquals([seen, acked, steps, lines], [
    ["m1", "secret", 4],
    true,
    ["ack"],
    [],
  ]);
});

Deno.test("reject copies what was delivered to the DLQ, then acks", async () => {
  const { steps, copy, lines } = await deliver(({ envelope }) => {
    envelope.headers.Theirs = "changed";
    throw new RejectMessageAction("no such customer");
  });
  const { RejectionTimestamp, ...rest } = copy;
  assertEquals([steps, lines], [["dlq", "ack"], [
    "rejected m1: DeliveryError: no such customer",
  ]]);
  assertMatch(`${RejectionTimestamp}`, /^\d{4}-.*Z$/);
  assertEquals(rest, {
    Theirs: "kept",
    OriginalTopic: "orders",
    HandledCount: 1,
    RejectionReason: "DeliveryError",
    RejectionMessage: "no such customer",
  });
});

Deno.test("defer takes each delay in turn, then the DLQ", async () => {
  const defer = throwing(new DeferMessageAction("busy"));
  const all = await Promise.all(
    [0, 1, 2].map((n) => deliver(defer, deferred(n))),
  );
  assertEquals(all.map(({ steps }) => `${steps}`), [
    "wait 10,ack",
    "wait 20,ack",
    "dlq,ack",
  ]);
  assertEquals(all.map(({ copy }) => copy.HandledCount), [1, 2, 3]);
  assertEquals(all[2].copy.RejectionReason, "RetriesExhausted");
});

Deno.test("a count that is nonsense, or another's, is 0", async () => {
  const theirs = { headers: { OriginalTopic: "elsewhere", HandledCount: 2 } };
  for (
    const more of [theirs, ...[-1, 1.5, "x", null, {}, 1e20].map(deferred)]
  ) {
    const { steps } = await deliver(throwing(new DeferMessageAction()), more);
    assertEquals(steps, ["wait 10", "ack"]);
  }
});

Deno.test("a defer with no wait queue stops, and says what to add", async () => {
  const asking = (delay?: number) =>
    throwing(new DeferMessageAction("", { delay }));
  assertEquals((await deliver(asking(20))).steps, ["wait 20", "ack"]);
  const unknown = await deliver(asking(30));
  assertEquals([unknown.acked.message, unknown.steps], [
    "to defer, add 30 to delays",
    [],
  ]);
  const none = await deliver(asking(), { copyToWaitQueue: undefined });
  assertEquals([none.acked.message, none.steps], [
    "to defer, start from the defer sample: it does all three actions",
    [],
  ]);
});

Deno.test("don't-ack neither copies nor acks", async () => {
  const { acked, steps, lines } = await deliver(
    throwing(new DontAckAction("down")),
  );
  assertEquals([acked, steps, lines], [false, ["dontAck"], [
    "not acked m1: down",
  ]]);
});

Deno.test("a copy that is refused leaves the original unacked", async () => {
  const refuse = () => Promise.reject(new Error("disk full"));
  for (const action of [new RejectMessageAction(), new DeferMessageAction()]) {
    const { acked, steps, lines } = await deliver(throwing(action), {
      copyToDlq: refuse,
      copyToWaitQueue: refuse,
    });
    assertEquals([acked, steps], [false, ["dontAck"]]);
    assertEquals(lines, ["not acked m1: its copy was not stored: disk full"]);
  }
});

Deno.test("an unwrapped error stops the pump, and settles nothing", async () => {
  const asCause = new Error("outer", { cause: new AckAction() });
  for (const error of [new TypeError("oops"), "text", undefined, asCause]) {
    const { acked, steps, lines } = await deliver(throwing(error));
    assert(acked === error && steps.length === 0);
    assertMatch(lines[0], /^stopping at m1, unacked: wrap the handler/);
  }
});

Deno.test("only ackOnError drops a message, and it says so", async () => {
  const { steps, lines } = await deliver(
    ackOnError(throwing(new Error("meh"))),
  );
  assertEquals([steps, lines], [["ack"], ["dropped m1: meh"]]);
});

Deno.test("an unreadable body goes to the DLQ, unhandled and unlogged", async () => {
  for (const body of [new TextEncoder().encode("secret"), null]) {
    const { steps, copy, lines } = await deliver(throwing(new AckAction()), {
      body,
    });
    assertEquals([steps, lines], [["dlq", "ack"], [
      "rejected m1: Unacceptable",
    ]]);
    assertMatch(`${copy.RejectionMessage}`, /JSON/);
  }
});

Deno.test("a wrapper makes an action of an error, and lets an action pass", async () => {
  const wrappers: [Wrapper, typeof Action][] = [
    [rejectMessageOnError, RejectMessageAction],
    [deferMessageOnError, DeferMessageAction],
    [dontAckOnError, DontAckAction],
    [ackOnError, AckAction],
  ];
  const message = { id: "m", body: 1, attempt: 1, envelope: { headers: {} } };
  for (const [wrap, Own] of wrappers) {
    const call = (error: unknown) => async () =>
      await wrap(throwing(error))(message);
    const long = new Error("x".repeat(5000));
    const { cause, message: text } = await assertRejects(call(long), Own);
    assert(cause === long && text === `${"x".repeat(1000)}… [cut]`);
    for (const [, Other] of wrappers) {
      await assertRejects(call(new Other()), Other);
    }
  }
});

const STEPS_OF_ACTIONS: [Action, string[]][] = [
  [new RejectMessageAction("why"), ["dlq", "ack"]],
  [new DeferMessageAction("why", { delay: 20 }), ["wait 20", "ack"]],
  [new DontAckAction("why"), ["dontAck"]],
  [new AckAction("why"), ["ack"]],
];

const WRAPPINGS: Wrapper[] = [
  (handler) => handler,
  rejectMessageOnError,
  deferMessageOnError,
  dontAckOnError,
  ackOnError,
  (handler) => ackOnError(deferMessageOnError(handler)),
];

Deno.test("an action that a handler returns is obeyed as if thrown", async () => {
  for (const [action, steps] of STEPS_OF_ACTIONS) {
    const thrown = await deliver(throwing(action));
    const fromCatch = () => Promise.reject(new Error()).catch(() => action);
    for (const wrap of WRAPPINGS) {
      for (const handler of [() => action, fromCatch]) {
        const returned = await deliver(wrap(handler));
        assertEquals(returned.steps, steps);
        assertEquals(returned.acked, thrown.acked);
        assertEquals(returned.lines, thrown.lines);
      }
    }
  }
});

Deno.test("an action that parse returns is obeyed, and is no body", async () => {
  for (const [action, steps] of STEPS_OF_ACTIONS) {
    const handler = throwing(new Error("the handler was called"));
    const thrown = await deliver(handler, {}, throwing(action));
    for (const parse of [() => action, () => Promise.resolve(action)]) {
      const returned = await deliver(handler, {}, parse);
      assertEquals([returned.steps, returned.lines], [steps, thrown.lines]);
    }
  }
});

Deno.test("whatever else a handler returns is a success", async () => {
  const lookalike = { pumpAction: "reject" };
  const asCause = new Error("outer", { cause: new RejectMessageAction() });
  for (const value of [undefined, null, false, "reject", lookalike, asCause]) {
    for (const wrap of WRAPPINGS) {
      const { steps, lines } = await deliver(wrap(() => value));
      assertEquals([steps, lines], [["ack"], []]);
    }
  }
});
