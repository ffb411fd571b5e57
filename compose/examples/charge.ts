// SPDX-License-Identifier: MIT

// A handler with all three actions. It takes the place of the defer sample's.

import {
  DeferMessageAction,
  DontAckAction,
  dontAckOnError,
  RejectMessageAction,
} from "../../lib/pump.ts";

type Order = { orderId: string; cents: number };
declare const paymentsUrl: string;
declare const database: { markPaid(orderId: string): Promise<void> };

const handler = dontAckOnError<Order>(async ({ body, attempt }) => {
  if (body.cents <= 0) throw new RejectMessageAction("nothing to charge");

  const { ok, status } = await fetch(paymentsUrl, {
    method: "POST",
    headers: { "Idempotency-Key": body.orderId }, // A repeat charges nothing.
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(2000),
  }).catch((cause) => {
    // One timeout may pass. A second, or no connection, is an outage.
    if (cause.name !== "TimeoutError" || attempt > 1) throw cause;
    throw new DeferMessageAction("no answer", { cause });
  });
  const why = `HTTP ${status}`;
  if ([400, 402, 422].includes(status)) throw new RejectMessageAction(why);
  if (status === 429) throw new DeferMessageAction(why);
  if (!ok) throw new DontAckAction(why); // A 401 or a 503 fails every order.

  await database.markPaid(body.orderId); // If it is down, we don't ack.
});

export { handler };
