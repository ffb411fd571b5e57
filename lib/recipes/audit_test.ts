// SPDX-License-Identifier: MIT

import { assert, assertEquals, assertRejects } from "@std/assert";
import { bytes, message } from "../fakes.ts";
import { ackOnError, DontAckAction } from "../pump.ts";
import type { Outgoing } from "../transport.ts";
import { sleep } from "../wait.ts";
import { audit } from "./audit.ts";

function recorder() {
  const sent: [string, Outgoing][] = [];
  const send = (topic: string, copy: Outgoing) =>
    Promise.resolve(`${sent.push([topic, copy])}`);
  return { sent, send };
}

Deno.test("audit copies a handled message, with when and how long", async () => {
  const sender = recorder();
  const before = Date.now();
  await audit(() => sleep(30), { sender })(message("body", "m1"));
  const [[topic, { id, body, headers }]] = sender.sent;
  assertEquals([topic, id, body], ["t.audit", "m1", bytes("body")]);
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
  const sender = { send: () => Promise.reject(new Error("full")) };
  const handler = ackOnError(audit(() => {}, { sender }));
  await assertRejects(
    async () => await handler(message("m")),
    DontAckAction,
    "full",
  );
});
