// SPDX-License-Identifier: MIT

// A handler with all three actions. It takes the place of the defer sample's.

import {
  DeferMessageAction,
  dontAckOnError,
  RejectMessageAction,
} from "../../lib/pump.ts";

type Order = { orderId: string; cents: number };
declare const paymentsUrl: string;
declare const database: { markPaid(orderId: string): Promise<void> };

const handler = dontAckOnError<Order>(async ({ body }) => {
  if (body.cents <= 0) throw new RejectMessageAction("nothing to charge");

  const { status } = await fetch(paymentsUrl, {
    method: "POST",
    headers: { "Idempotency-Key": body.orderId }, // A repeat charges nothing.
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(2000),
  }).catch((cause) => {
    throw new DeferMessageAction("no answer", { cause });
  });
  const why = `HTTP ${status}`;
  if (status === 429 || status >= 500) throw new DeferMessageAction(why);
  if (status >= 400) throw new RejectMessageAction(why);

  await database.markPaid(body.orderId); // If it is down, we don't ack.
});

export { handler };
