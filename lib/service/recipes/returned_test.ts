// SPDX-License-Identifier: MIT

// Each recipe treats an action that its handler returns as if it were thrown.

import { assert, assertEquals, assertRejects } from "@std/assert";
import { memoryLog, message, text } from "../../../compose/harness/fakes.ts";
import {
  AckAction,
  DeferMessageAction,
  DontAckAction,
  type Handler,
  RejectMessageAction,
} from "../public.ts";
import { audit } from "./audit.ts";
import { inOrder } from "./in-order.ts";
import { retry } from "./retry.ts";
import { timeout } from "./timeout.ts";

const ACTIONS = [
  RejectMessageAction,
  DeferMessageAction,
  DontAckAction,
  AckAction,
].map((Action) => new Action("no"));

type Ending = (action: Error) => unknown;
const throwing: Ending = (action) => Promise.reject(action);
const returning: Ending = (action) => action;

Deno.test("retry, timeout and audit throw a returned action, and do no more", async () => {
  let [calls, copies] = [0, 0];
  const sender = { sendCopy: () => Promise.resolve(void copies++) };
  for (const action of ACTIONS) {
    const handler: Handler<string> = () => (calls++, action);
    const wrapped = [
      retry(handler),
      timeout(handler, { ms: 3_600_000 }),
      audit(handler, { sender }),
    ];
    for (const each of wrapped) {
      const call = async () => await each(message("m"));
      assert(await assertRejects(call, Error) === action);
    }
  }
  assertEquals([calls, copies], [3 * ACTIONS.length, 0]);
});

/** All that inOrder does with two messages of one key, if the first so ends. */
async function storyOf(
  action: Error,
  end: Ending,
  where: "on delivery" | "on a retry" | "in parse",
) {
  const log = memoryLog();
  let isParked = where === "on delivery";
  const handler = inOrder<string>(({ body }) => {
    if (!isParked) throw new Error("boom");
    if (body === "first") return end(action);
    log.info(`handled ${body}`);
  }, {
    path: ":memory:",
    key: () => "k",
    parse: (body) => where === "in parse" ? end(action) as string : text(body),
    log,
  });
  for (const body of ["first", "second"]) {
    await Promise.resolve(handler(message(body)))
      .catch((error) => log.info(`${error}`));
  }
  isParked = true;
  await handler.retry();
  const held = [handler.parked(), handler.deadLetters().length];
  await handler.close();
  return [...log.lines, ...held];
}

for (const where of ["on delivery", "on a retry", "in parse"] as const) {
  Deno.test(`inOrder obeys an action that is returned ${where}`, async () => {
    for (const action of ACTIONS) {
      assertEquals(
        await storyOf(action, returning, where),
        await storyOf(action, throwing, where),
      );
    }
  });
}

Deno.test("a giveUp that returns an action has not stored the message", async () => {
  const handler = inOrder(() => Promise.reject(new Error("boom")), {
    path: ":memory:",
    key: () => "k",
    parse: text,
    maxTries: 1,
    giveUp: () => new DontAckAction(),
    log: memoryLog(),
  });
  await assertRejects(async () => await handler(message("m")), Error, "boom");
  assertEquals(handler.parked(), 1);
  await handler.close();
});
