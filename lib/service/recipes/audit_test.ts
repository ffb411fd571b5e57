// SPDX-License-Identifier: MIT

import { assert, assertEquals, assertRejects } from "@std/assert";
import { message, text } from "../../../compose/harness/fakes.ts";
import { ackOnError, DontAckAction, type Envelope } from "../public.ts";
import { sleep } from "../transport/session.ts";
import { audit } from "./audit.ts";

function recorder() {
  const sent: [string, Envelope][] = [];
  const sendCopy = (topic: string, copy: Envelope) =>
    Promise.resolve(void sent.push([topic, copy]));
  return { sent, sendCopy };
}

Deno.test("audit copies a handled message, with when and how long", async () => {
  const sender = recorder();
  const before = Date.now();
  await audit(() => sleep(30), { sender })(message("body", "m1"));
  const [[topic, { id, body, headers }]] = sender.sent;
  assertEquals([topic, id, text(body!)], ["t.audit", "m1", "body"]);
  assert(Date.parse(`${headers?.HandledAt}`) >= before + 25);
  assert(Number(headers?.HandlingMs) >= 25);
});

Deno.test("audit copies nothing that failed", async () => {
  const sender = recorder();
  const handler = audit(() => Promise.reject(new Error("boom")), { sender });
  await assertRejects(async () => await handler(message("m")), Error, "boom");
  assertEquals(sender.sent, []);
});

Deno.test("without its audit copy a message is not acked", async () => {
  const sender = { sendCopy: () => Promise.reject(new Error("full")) };
  const handler = ackOnError(audit(() => {}, { sender }));
  await assertRejects(
    async () => await handler(message("m")),
    DontAckAction,
    "full",
  );
});
