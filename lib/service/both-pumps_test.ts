// SPDX-License-Identifier: MIT

// The samples and the package each have a loop that obeys an action. This one
// table holds them to the same meaning.

import { runInNewContext } from "node:vm";
import { assert, assertEquals } from "@std/assert";
import { bytes, text } from "../../compose/harness/fakes.ts";
import * as lesson from "../pump.ts";
import * as service from "./public.ts";
import { pump } from "./pump.ts";

const { AckAction, DeferMessageAction, DontAckAction, RejectMessageAction } =
  lesson;
const { ackOnError, deferMessageOnError, rejectMessageOnError } = lesson;

interface Case {
  parse?: () => unknown;
  handler?: lesson.Handler<unknown>;
  deferrals?: number;
  redeliveries?: number;
  copyIsRefused?: boolean;
  /** What the broker is told, in order. */
  steps: string[];
  line?: string;
  /** The copy's headers, but for those that every copy has. */
  copy?: lesson.Headers;
  stopsWith?: unknown;
}

const throwing = (error: unknown) => () => {
  throw error;
};

/** A letter, when the handler throws this inside `rejectMessageOnError`. */
const rejects = (error: unknown, why: string): Case => ({
  handler: rejectMessageOnError(throwing(error)),
  steps: ["dlq", "ack"],
  line: `rejected m1: DeliveryError: ${why}`,
  copy: { RejectionReason: "DeliveryError", RejectionMessage: why },
});

const stops = (error: unknown): Case => ({
  handler: throwing(error),
  steps: [],
  stopsWith: error,
});

const REFUSED = "connect ECONNREFUSED 127.0.0.1:5432";
const circular = new Error("round");
circular.cause = circular;

const CASES: Record<string, Case> = {
  "a return is an ack": { steps: ["ack"] },
  "attempts count deferrals and redeliveries": {
    handler: ({ id, body, attempt }) =>
      assertEquals([id, body, attempt], ["m1", "secret", 4]),
    deferrals: 1,
    redeliveries: 2,
    steps: ["ack"],
  },
  "reject copies, then acks": rejects(new RejectMessageAction("no"), "no"),
  "a copy has the headers that were delivered": {
    ...rejects(null, "no"),
    handler({ envelope }) {
      envelope.headers.Theirs = "changed";
      throw new RejectMessageAction("no");
    },
  },
  "defer takes the first delay": {
    handler: deferMessageOnError(throwing(new Error("busy"))),
    steps: ["wait 10", "ack"],
    line: "deferred m1 for 10 ms: busy",
    copy: {},
  },
  "defer takes the next delay": {
    handler: throwing(new DeferMessageAction("busy")),
    deferrals: 1,
    steps: ["wait 20", "ack"],
    line: "deferred m1 for 20 ms: busy",
    copy: {},
  },
  "defer takes the delay that was asked for": {
    handler: throwing(new DeferMessageAction("busy", { delay: 20 })),
    steps: ["wait 20", "ack"],
    line: "deferred m1 for 20 ms: busy",
    copy: {},
  },
  "defer rejects once the delays are used up": {
    handler: throwing(new DeferMessageAction("busy", { delay: 10 })),
    deferrals: 2,
    steps: ["dlq", "ack"],
    line: "rejected m1: RetriesExhausted: busy",
    copy: { RejectionReason: "RetriesExhausted", RejectionMessage: "busy" },
  },
  "don't-ack neither copies nor acks, however often": {
    handler: throwing(new DontAckAction("down")),
    redeliveries: 1000,
    steps: ["dontAck"],
    line: "not acked m1: down",
  },
  "a drop is logged": {
    handler: ackOnError(throwing(new Error("meh"))),
    steps: ["ack"],
    line: "dropped m1: meh",
  },
  "an action passes through a wrapper": {
    handler: ackOnError(throwing(new DontAckAction("down"))),
    steps: ["dontAck"],
    line: "not acked m1: down",
  },
  "a reject that is returned is obeyed": {
    ...rejects(null, "no"),
    handler: () => new RejectMessageAction("no"),
  },
  "a defer that a catch returns is obeyed, through a wrapper too": {
    handler: ackOnError(() =>
      Promise.reject("busy").catch((why) => new DeferMessageAction(why))
    ),
    steps: ["wait 10", "ack"],
    line: "deferred m1 for 10 ms: busy",
    copy: {},
  },
  "a don't-ack that a parser returns is obeyed": {
    parse: () => new DontAckAction("down"),
    steps: ["dontAck"],
    line: "not acked m1: down",
  },
  "returned data that looks like an action is an ack": {
    parse: () => ({ pumpAction: "reject" }),
    handler: ({ body }) => body,
    steps: ["ack"],
  },
  "a refused letter leaves the original unacked": {
    handler: throwing(new RejectMessageAction()),
    copyIsRefused: true,
    steps: ["dontAck"],
    line: "not acked m1: its copy was not stored: disk full",
  },
  "a refused retry leaves the original unacked": {
    handler: throwing(new DeferMessageAction()),
    copyIsRefused: true,
    steps: ["dontAck"],
    line: "not acked m1: its copy was not stored: disk full",
  },
  "an unwrapped error stops the pump": stops(new TypeError("oops")),
  "unwrapped text stops the pump": stops("text"),
  "an action as a cause is not obeyed": stops(
    new Error("outer", { cause: new AckAction() }),
  ),
  "data that looks like an action is not obeyed": stops({ pumpAction: "ack" }),
  "a parser's error goes to the DLQ, and not to the log": {
    parse: throwing(new SyntaxError("secret is no JSON")),
    handler: throwing(new AckAction()),
    steps: ["dlq", "ack"],
    line: "rejected m1: Unacceptable",
    copy: {
      RejectionReason: "Unacceptable",
      RejectionMessage: "secret is no JSON",
    },
  },
  "a parser may defer": {
    parse: throwing(new DeferMessageAction("later")),
    steps: ["wait 10", "ack"],
    line: "deferred m1 for 10 ms: later",
    copy: {},
  },
  "a parser may say don't-ack": {
    parse: throwing(new DontAckAction("down")),
    steps: ["dontAck"],
    line: "not acked m1: down",
  },
  "a parser may drop": {
    parse: throwing(new AckAction("noise")),
    steps: ["ack"],
    line: "dropped m1: noise",
  },
  "a failed fetch shows its cause": rejects(
    new TypeError("fetch failed", { cause: new Error(REFUSED) }),
    `fetch failed: ${REFUSED}`,
  ),
  "an AggregateError shows what it holds": rejects(
    new AggregateError([new Error(REFUSED), new Error("and on ::1")]),
    `AggregateError: ${REFUSED}`,
  ),
  "an error from another realm, as under Jest, shows its cause": rejects(
    runInNewContext(`new TypeError("fetch failed", {
      cause: new AggregateError([new Error("${REFUSED}")]),
    })`),
    `fetch failed: ${REFUSED}`,
  ),
  "a cause that is already quoted is not said twice": rejects(
    new Error(`no database: ${REFUSED}`, { cause: new Error(REFUSED) }),
    `no database: ${REFUSED}`,
  ),
  "a long error leaves room for its cause": rejects(
    new Error("x".repeat(5000), { cause: new Error(REFUSED) }),
    `${"x".repeat(500)}: ${REFUSED}`,
  ),
  "an error may be its own cause": rejects(circular, "round"),
  "a plain object shows its fields": rejects({ code: 7 }, '{"code":7}'),
};

/** Runs a case. `pump` gets the broker's calls, and the pump's options. */
async function check(
  { parse, handler = () => {}, copyIsRefused, ...expected }: Case,
  pump: (broker: Broker, options: lesson.PumpOptions<unknown>) => unknown,
) {
  const [steps, lines] = [[] as string[], [] as string[]];
  let copy: lesson.Headers | undefined;
  let stoppedWith: unknown;
  const log = { warn: (line: string) => lines.push(line) };
  try {
    await pump({
      ack: () => void steps.push("ack"),
      dontAck: () => void steps.push("dontAck"),
      async store(step, headers) {
        await new Promise((confirm) => setTimeout(confirm));
        if (copyIsRefused) throw new Error("disk full");
        steps.push(step);
        const { RejectionTimestamp: _, RejectionError: __, ...rest } = headers;
        copy = rest;
      },
    }, {
      topic: "orders",
      parse: parse ?? text,
      handler,
      delays: [10, 20],
      log,
    });
  } catch (error) {
    stoppedWith = error;
  }
  assert(stoppedWith === expected.stopsWith, `${stoppedWith}`);
  assertEquals(steps, expected.steps);
  const HandledCount = (expected.deferrals ?? 0) + 1;
  const usual = { Theirs: "kept", OriginalTopic: "orders", HandledCount };
  assertEquals(copy, expected.copy && { ...usual, ...expected.copy });
  return lines;
}

interface Broker {
  ack(): void;
  dontAck(): void;
  store(step: string, headers: lesson.Headers): Promise<void>;
}

for (const [name, each] of Object.entries(CASES)) {
  const { deferrals = 0, redeliveries = 0, line } = each;
  const stored = () => ({
    id: "m1",
    body: bytes("secret"),
    headers: {
      Theirs: "kept",
      OriginalTopic: "orders",
      HandledCount: deferrals,
    },
  });

  Deno.test(`the samples' pump: ${name}`, async () => {
    const lines = await check(
      each,
      ({ store, ...acks }, options) =>
        lesson.pump({
          ...stored(),
          redeliveries,
          ...acks,
          copyToDlq: (headers) => store("dlq", headers),
          copyToWaitQueue: (headers, ms) => store(`wait ${ms}`, headers),
        }, options),
    );
    if (!each.stopsWith) assertEquals(lines, line ? [line] : []);
  });

  Deno.test(`the package's pump: ${name}`, async () => {
    const lines = await check(
      each,
      ({ store, ack, dontAck }, options) =>
        pump({
          envelope: stored(),
          handledCount: deferrals,
          redeliveries,
          ack,
          copyToDlq: ({ headers }) => store("dlq", headers),
          copyToWaitQueue: ({ headers }, ms) => store(`wait ${ms}`, headers),
        }, {
          ...options,
          delays: options.delays!,
          roundUp: (delay) => delay,
          log: { ...options.log, info() {}, error() {} },
          report(outcome, text) {
            if (outcome === "not acked") dontAck();
            options.log.warn(text);
          },
          signal: new AbortController().signal,
          stopping: new AbortController().signal,
        }),
    );
    assertEquals(lines, line ? [line] : []);
  });
}

Deno.test("the package has the samples' own wrappers and classes", async () => {
  const theirs: Record<string, unknown> = { ...service };
  for (const [name, value] of Object.entries(lesson)) {
    const isShared = /OnError$|^(Ack|DontAck|RejectMessage)?Action$/.test(name);
    if (isShared) assert(theirs[name] === value, name);
  }
  class RateLimited extends service.DeferMessageAction {}
  const made = new service.DeferMessageAction("busy");
  assert(made.constructor === DeferMessageAction);
  assert(new RateLimited() instanceof RateLimited);
  assert(!(made instanceof RateLimited));
  const wrapped = deferMessageOnError(throwing(new Error()));
  const message = { id: "m", body: 1, attempt: 1, envelope: { headers: {} } };
  const thrown = await Promise.resolve(wrapped(message)).catch((e) => e);
  assert(thrown instanceof service.DeferMessageAction);
});
