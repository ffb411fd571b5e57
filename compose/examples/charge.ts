// SPDX-License-Identifier: MIT

// Charges orders through a JSON API, with all three actions. Copy this file
// next to the defer sample's receive.ts, and import its three exports there.

import {
  DeferMessageAction,
  deferMessageOnError,
  DontAckAction,
  RejectMessageAction,
  textOf,
} from "../../lib/pump.ts";

const PAYMENTS_URL = "http://localhost:3000/charges";

type Order = { orderId: string; cents: number };

// 1. The choice.

export const handler = deferMessageOnError<Order>(async ({ body: order }) => {
  const { result, why } = await charge(order); // If it throws, we defer.
  if (result === "paid") return;
  if (result === "bad order") throw new RejectMessageAction(why); // Say, a 402.
  if (result === "outage") throw new DontAckAction(why); // Say, a 503.
  throw new DeferMessageAction(why); // A 429 or a 500: we can't tell.
});
export const delays = [1000, 10_000, 60_000, 600_000]; // 11 minutes in all.

// 2. The order. If `parse` throws, the message goes straight to the DLQ.

export function parse(body: Uint8Array): Order {
  const text = new TextDecoder("utf-8", { fatal: true }).decode(body);
  const { orderId, cents } = JSON.parse(text) ?? {};
  // The id goes into an HTTP header, which can't carry every character.
  if (typeof orderId !== "string" || !/^[!-~]{1,255}$/.test(orderId)) {
    throw new Error("'orderId' must be 1 to 255 visible ASCII characters");
  }
  if (!Number.isSafeInteger(cents) || cents <= 0) {
    throw new Error("'cents' must be a whole number above 0");
  }
  return { orderId, cents }; // Add any other field that your API needs.
}

// 3. The call.

type Result = "paid" | "bad order" | "outage" | "unknown";

// Check both lists against your API. If it can give a status for just one
// order, that status is no outage: the one order would block all the others.
const BAD_ORDER = [400, 402, 422]; // It is invalid, or the card is declined.
const OUTAGE = [401, 403, 503]; // Our login is refused, or the API is down.

// How Node and Deno say that no connection was made, so the order can't be the
// cause. It can be the cause of a timeout, or of a connection that breaks.
const NO_CONNECTION = /connect E[A-Z]+|getaddrinfo|certificate|\(Connect\)/;

async function charge(order: Order): Promise<{ result: Result; why: string }> {
  try {
    const response = await fetch(PAYMENTS_URL, {
      method: "POST",
      headers: {
        "Content-Type": "application/json",
        "Idempotency-Key": order.orderId, // The API charges each key once.
      },
      body: JSON.stringify(order),
      redirect: "manual", // Or a login page's 200 would pass for a payment.
      signal: AbortSignal.timeout(5000),
    });
    await response.body?.cancel(); // An unread body holds its connection.
    return { result: resultOf(response), why: `HTTP ${response.status}` };
  } catch (error) {
    const why = textOf(error);
    if (NO_CONNECTION.test(why)) return { result: "outage", why };
    throw error;
  }
}

function resultOf({ ok, status }: Response): Result {
  if (ok) return "paid";
  if (BAD_ORDER.includes(status)) return "bad order";
  if (OUTAGE.includes(status)) return "outage";
  return "unknown";
}
