// SPDX-License-Identifier: MIT

// Every pair of recipes and wrappers, in both orders, on the test double. None
// may exceed `concurrency`, outlive `close()`, or report work that wasn't done.

// deno-lint-ignore-file no-import-prefix -- They are not the project's.

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { assertEquals } from "@std/assert";
import * as api from "npm:@opentelemetry/api@1.9.1";
import * as sdk from "npm:@opentelemetry/sdk-trace-node@2.12.2";
import { memoryLog, text } from "../../../compose/harness/fakes.ts";
import { until } from "../../../compose/harness/place.ts";
import { connect } from "../embedded/transport.ts";
import * as pump from "../public.ts";
import { audit } from "../recipes/audit.ts";
import { inOrder } from "../recipes/in-order.ts";
import { retry } from "../recipes/retry.ts";
import { timeout } from "../recipes/timeout.ts";
import { traced } from "../recipes/trace.ts";
import { withEveryRecipe } from "./service/recipes.ts";

const NEVER = 3_600_000;

/** Ids are "a1", "a2", "b1": the letter is the key. */
const parkingOptions = () => ({
  path: ":memory:",
  key: ({ id }) => id[0],
  parse: text,
  log: memoryLog(),
});

/** A queue, and a record of what is done and what is said to be done. */
class Trial {
  /** The ids for which the innermost handler has succeeded. */
  done = new Set();
  lies = [];
  outcomes = [];
  /** The handler of each inOrder. */
  parkings = [];
  running = 0;
  mostAtOnce = 0;
  calls = 0;

  static async open() {
    const queue = await connect({ path: ":memory:" });
    return Object.assign(new Trial(), { queue });
  }

  claim(who, id) {
    if (!this.done.has(id)) this.lies.push(`${who} took ${id} for handled`);
  }

  counted = (work) => async (message) => {
    this.calls++;
    this.mostAtOnce = Math.max(this.mostAtOnce, ++this.running);
    try {
      await work(message);
      this.done.add(message.id);
    } finally {
      this.running--;
    }
  };

  inOrder(handler, more) {
    this.parkings.push(inOrder(handler, { ...parkingOptions(), ...more }));
    return this.parkings.at(-1);
  }

  async send(...ids) {
    for (const id of ids) await this.queue.send("t", { id, body: id });
  }

  receive(handler, more) {
    return this.queue.receive({
      topic: "t",
      parse: text,
      handler,
      log: memoryLog(),
      onOutcome: (outcome) => {
        this.outcomes.push(outcome);
        if (outcome.outcome === "handled") this.claim("onOutcome", outcome.id);
      },
      ...more,
    });
  }

  said = () => this.outcomes.map(({ id, outcome }) => `${id} ${outcome}`);

  /** As a service stops. The retries of an inOrder end with its own close. */
  async [Symbol.asyncDispose]() {
    await this.queue.close();
    for (const parking of this.parkings.toReversed()) await parking.close();
  }
}

/** The real API, with a tracer that tells the trial of each span that is OK. */
function apiFor(trial) {
  const onEnd = ({ status, attributes }) =>
    status.code === api.SpanStatusCode.ERROR ||
    trial.claim("traced", attributes["messaging.message.id"]);
  const spanProcessors = [{ onStart() {}, onEnd }];
  const provider = new sdk.NodeTracerProvider({ spanProcessors });
  const getTracer = (name) => provider.getTracer(name);
  return { ...api, trace: { ...api.trace, getTracer } };
}

const WRAPPERS = {
  rejectMessageOnError: pump.rejectMessageOnError,
  deferMessageOnError: pump.deferMessageOnError,
  dontAckOnError: pump.dontAckOnError,
  ackOnError: pump.ackOnError,
  retry: (handler) => retry(handler, { attempts: 3 }),
  timeout: (handler) => timeout(handler, { ms: 2 }),
  inOrder: (handler, trial) => trial.inOrder(handler, { retryEvery: 2 }),
  audit: (handler, trial) =>
    audit(handler, {
      sender: { sendCopy: (_, { id }) => trial.claim("audit", id) },
    }),
  traced: (handler, trial) => traced(handler, { api: apiFor(trial) }),
  // A user's own, which knows of no action.
  own: (handler, trial) => async (message) => {
    await handler(message);
    trial.claim("a user's wrapper", message.id);
  },
};

const failAfter = (ms) => sleep(ms).then(() => Promise.reject(new Error("no")));

/** Each is slower than the timeout. */
const WORK = {
  "fails": () => failAfter(8),
  "succeeds late": () => sleep(8),
  "obeys its signal": ({ signal }) => sleep(8, 0, { signal }),
  "fails at first": ({ attempt }) => attempt === 1 ? failAfter(8) : sleep(8),
};

const IDS = ["a1", "b1", "a2", "c1", "d1"];

// After an unwrapped error, a receiver waits only twice `grace` for the other
// handlers. So the stop that aborts them is tried where there are no others.
const SETTINGS = [{ concurrency: 1, grace: 1 }, {
  concurrency: 2,
  grace: NEVER,
}];

async function check(outer, inner, work, { concurrency, grace }) {
  const trial = await Trial.open();
  const counted = trial.counted(WORK[work]);
  const handler = WRAPPERS[outer](WRAPPERS[inner](counted, trial), trial);
  let failure;
  {
    await using _ = trial;
    await trial.send(...IDS);
    trial.receive(handler, { concurrency, delays: [1], pause: 1, grace })
      .catch((error) => failure = error);
    await until("outcomes", () => failure || trial.outcomes.length >= 5);
  }
  const { running, calls } = trial;
  await until("the handlers to end", () => trial.running === 0);
  await sleep(10); // Time for a timer that was left behind.

  const which = `${outer}(${inner}(${work})) at ${concurrency}`;
  return [
    trial.mostAtOnce > concurrency && `ran ${trial.mostAtOnce} at once`,
    (running > 0 || trial.calls > calls) && "outlived close()",
    // Only an error that nobody has wrapped may stop the receiver.
    failure && !/^no$|took longer/.test(failure.message) && `threw ${failure}`,
    calls === 0 && "never ran",
    ...new Set(trial.lies),
  ].filter(Boolean).map((fault) => `${which}: ${fault}`);
}

for (const outer in WRAPPERS) {
  Deno.test(`${outer} is safe around every recipe and wrapper`, async () => {
    const faults = [];
    for (const inner in WRAPPERS) {
      const checks = Object.keys(WORK).flatMap((work) =>
        SETTINGS.map((settings) => check(outer, inner, work, settings))
      );
      faults.push(...(await Promise.all(checks)).flat());
    }
    assertEquals(faults, []);
  });
}

Deno.test("a parked message is parked once, and says so through every wrapper", async () => {
  for (const [name, wrap] of Object.entries(WRAPPERS)) {
    await using trial = await Trial.open();
    const counted = trial.counted(() => Promise.reject(new Error("down")));
    const parking = trial.inOrder(counted);
    await trial.send("a1", "a2");
    trial.receive(wrap(parking, trial));
    await until("both", () => trial.outcomes.length === 2);
    assertEquals(
      [name, trial.said(), trial.calls, parking.parked(), trial.lies],
      [name, ["a1 parked", "a2 parked"], 1, 2, []],
    );
  }
});

Deno.test("a message that is parked in a stop is acked, whatever its error", async () => {
  await using trial = await Trial.open();
  const stop = new AbortController();
  const parking = trial.inOrder(() => {
    stop.abort();
    stop.signal.throwIfAborted();
  });
  await trial.send("a1");
  await trial.receive(parking, { signal: stop.signal });
  assertEquals([trial.said(), parking.parked()], [["a1 parked"], 1]);
});

Deno.test("a retry that an inner inOrder parks is held by that one alone", async () => {
  await using trial = await Trial.open();
  let down = true;
  const inner = trial.inOrder(() => Promise.reject(new Error("inner")));
  const outer = trial.inOrder((message) =>
    down ? Promise.reject(new Error("outer")) : inner(message)
  );
  await trial.send("a1");
  trial.receive(outer);
  await until("it to be parked", () => outer.parked() === 1);
  down = false;
  await outer.retry();
  assertEquals([outer.parked(), inner.parked()], [0, 1]);
});

/** Parks a1, and starts a retry of it that lasts until `finish` is called. */
async function slowRetry(trial, subscription) {
  const { promise, resolve: finish } = Promise.withResolvers();
  const parking = trial.inOrder(trial.counted(({ id, attempt, signal }) => {
    if (id !== "a1") return;
    if (attempt === 1) throw new Error("down");
    return Promise.race([promise, once(signal, "abort")]);
  }));
  const arrived = [];
  await trial.send("a1");
  trial.receive((m) => (arrived.push(m.id), parking(m)), subscription);
  await until("it to be parked", () => trial.outcomes.length === 1);
  parking.retry();
  await until("its retry", () => trial.running === 1);
  await trial.send("b1");
  await until("b1", () => arrived.includes("b1"));
  return finish;
}

Deno.test("a delivery waits for a retry that has the only slot", async () => {
  await using trial = await Trial.open();
  const finish = await slowRetry(trial, { concurrency: 1 });
  finish();
  await until("both", () => trial.done.size === 2);
  assertEquals([[...trial.done], trial.mostAtOnce], [["a1", "b1"], 1]);
});

Deno.test("a retry takes one slot, and other keys flow in the rest", async () => {
  await using trial = await Trial.open();
  await slowRetry(trial, { concurrency: 2 });
  await until("b1", () => trial.done.has("b1"));
  assertEquals(trial.running, 1);
});

Deno.test("a retry that hangs holds up no stop, and what waited is not acked", async () => {
  await using trial = await Trial.open();
  await slowRetry(trial, { concurrency: 1, grace: 1 });
  await trial.queue.close();
  assertEquals(trial.said(), ["a1 parked", "b1 not acked"]);
});

Deno.test("the manual's order: a timeout is retried, parked, then audited once", async () => {
  await using trial = await Trial.open();
  let down = true;
  const copies = [];
  const sender = { sendCopy: (_, { id }) => copies.push(id) };
  const apply = trial.counted(({ signal }) =>
    down && sleep(NEVER, 0, { signal })
  );
  const options = { ms: 1, sender, api: apiFor(trial) };
  const handler = withEveryRecipe(apply, options, parkingOptions());
  trial.parkings.push(handler);
  await trial.send("a1", "a2");
  trial.receive(handler);
  await until("both", () => trial.outcomes.length === 2);
  assertEquals([trial.calls, copies], [5, []]);
  assertEquals(
    trial.outcomes[0].error.message,
    "the handler took longer than 1 ms",
  );
  down = false;
  await handler.retry();
  assertEquals([copies, trial.lies], [["a1", "a2"], []]);
});
