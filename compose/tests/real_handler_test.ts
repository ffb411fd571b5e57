// SPDX-License-Identifier: MIT

// The front page's real handler meets each fault of a payments API, for one
// order and for all. The pump, the delays and the HTTP are real. The queue and
// its clock are not, so that an hour can pass: pasted_test.ts has the brokers.

import { assert, assertEquals } from "@std/assert";
import { pump } from "../../lib/pump.ts";
import { bytes, memoryLog } from "../harness/fakes.ts";
import { order, Payments } from "./payments.ts";

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const PAUSE = MINUTE; // After a don't-ack.
const IDS = ["first", "second", "third"];
const ORDERS = IDS.map((id) => order(id));

// A call times out when the API hangs, and never because this machine is busy.
let timeOut;
AbortSignal.timeout = () => {
  const timer = new AbortController();
  timeOut = () => timer.abort(new DOMException("timed out", "TimeoutError"));
  return timer.signal;
};

async function load(payments) {
  const code = payments.client
    .replace("../../lib/pump.ts", import.meta.resolve("../../lib/pump.ts"));
  return await import(`data:text/typescript,${encodeURIComponent(code)}`);
}

/** Runs until the queue is empty. Gives when and how each message ended. */
async function play(bodies, { fault, only, lasts = Infinity } = {}) {
  await using payments = new Payments();
  const options = { ...await load(payments), topic: "t", log: memoryLog() };
  let now = 0;
  payments.faultOf = (id) => {
    if (now >= lasts || (only && id !== only)) return;
    if (fault === "hangs") timeOut();
    return fault;
  };

  const ends = [];
  const queue = bodies.map((body, n) => ({ n, body, headers: {}, due: 0 }));
  while (queue.length > 0) {
    const [message] = queue.sort((a, b) => a.due - b.due);
    now = Math.max(now, message.due);
    assert(now < 2 * HOUR, `the queue is blocked: ${options.log.lines.at(-1)}`);
    if (fault !== "refuses" || now >= lasts) await payments.open();
    let as = "acked";
    await pump({
      id: String(message.n),
      body: bytes(message.body),
      headers: message.headers,
      ack() {
        queue.shift();
        ends[message.n] = { as, at: now };
      },
      dontAck: () => now += PAUSE,
      copyToDlq: (headers) => as = headers.RejectionReason,
      copyToWaitQueue(headers, ms) {
        as = "deferred";
        queue.push({ ...message, headers, due: now + ms });
      },
    }, options);
  }
  return { ends, charged: payments.charged };
}

const ACKED_AT_ONCE = { as: "acked", at: 0 };
const forAll = (end) => IDS.map(() => end);

Deno.test("the real handler pays each order once", async () => {
  assertEquals(await play([...ORDERS, ORDERS[0]]), {
    ends: [...forAll(ACKED_AT_ONCE), ACKED_AT_ONCE],
    charged: IDS,
  });
});

for (const fault of [400, 402, 422]) {
  const rejected = { as: "DeliveryError", at: 0 };

  Deno.test(`${fault} for one order: it is rejected at once`, async () => {
    assertEquals(await play(ORDERS, { fault, only: "first" }), {
      ends: [rejected, ACKED_AT_ONCE, ACKED_AT_ONCE],
      charged: ["second", "third"],
    });
  });

  Deno.test(`${fault} for all: each is kept in the DLQ`, async () => {
    assertEquals(await play(ORDERS, { fault }), {
      ends: forAll(rejected),
      charged: [],
    });
  });
}

const REDIRECTS = [301, 302, 303, 307, 308];
const UNCLEAR = [404, 408, 409, 429, 500, 502, 504, "hangs", "hangs up"];

for (const fault of [...REDIRECTS, ...UNCLEAR]) {
  Deno.test(`${fault} for one order: the others go on, and it ends in the DLQ`, async () => {
    const { ends, charged } = await play(ORDERS, { fault, only: "first" });
    assertEquals(ends[0].as, "RetriesExhausted");
    assertEquals(ends.slice(1), [ACKED_AT_ONCE, ACKED_AT_ONCE]);
    assertEquals(charged, ["second", "third"]);
  });

  Deno.test(`${fault} for all, for five or ten minutes: all are paid`, async () => {
    for (const lasts of [5 * MINUTE, 10 * MINUTE]) {
      const { ends, charged } = await play(ORDERS, { fault, lasts });
      assertEquals(ends.map(({ as }) => as), forAll("acked"));
      assertEquals(charged, IDS);
    }
  });

  Deno.test(`${fault} for all, for good: each is kept in the DLQ`, async () => {
    const { ends, charged } = await play(ORDERS, { fault });
    assertEquals(ends.map(({ as }) => as), forAll("RetriesExhausted"));
    assertEquals(charged, []);
  });
}

// These count as an outage, so the others wait even if only one order meets it.
for (const fault of [401, 403, 503, "refuses"]) {
  const scopes = fault === "refuses" ? [undefined] : [undefined, "first"];
  for (const only of scopes) {
    Deno.test(`${fault} for ${only ? "one order" : "all"}, for an hour: all wait, and are paid in turn`, async () => {
      assertEquals(await play(ORDERS, { fault, only, lasts: HOUR }), {
        ends: forAll({ as: "acked", at: HOUR }),
        charged: IDS,
      });
    });
  }
}

Deno.test("an order whose answer is lost is charged once", async () => {
  const fault = "charges, and hangs up";
  for (const only of ["first", undefined]) {
    const { ends, charged } = await play(ORDERS, {
      fault,
      only,
      lasts: MINUTE,
    });
    assertEquals(ends.map(({ as }) => as), forAll("acked"));
    assert(ends[0].at >= MINUTE);
    assertEquals(charged, IDS);
  }
});

Deno.test("a message that is no order goes to the DLQ, and the others go on", async () => {
  // As a header, " first" would lose its space, and pass for a repeat.
  const ids = [
    null,
    7,
    "",
    " first",
    "a\nb",
    "a\0",
    "注文",
    "x".repeat(20_000),
  ];
  const bodies = [
    ...["", "null", "7", "[]", "{}", "not json"],
    ...ids.map((id) => order(id)),
    ...[0, -1, 1.5, "500", null].map((cents) => order("odd", cents)),
  ];
  assertEquals(await play([...bodies, ...ORDERS]), {
    ends: [
      ...bodies.map(() => ({ as: "Unacceptable", at: 0 })),
      ...forAll(ACKED_AT_ONCE),
    ],
    charged: IDS,
  });
});
