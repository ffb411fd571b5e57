// SPDX-License-Identifier: MIT

// The front page's "real handler", pasted into the defer sample.

import { once } from "node:events";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { freePort } from "../brokers/ports.ts";
import { BROKERS, range, testOn, until } from "../harness/place.ts";
import { read } from "../tools/docs/blocks.ts";
import { blocksIn, edited } from "./edited.ts";

const IMPORT = 'import * as script from "../../lib/script.ts";';
const HANGS = "no answer";

/** A payment service and a database. `statusOf` gives the answer to a call. */
function openShop(place, port, statusOf) {
  const [calls, paid] = [[], []];
  const stop = new AbortController();
  const options = { hostname: "127.0.0.1", port, onListen() {} };
  const server = Deno.serve(options, async (request) => {
    const key = request.headers.get("Idempotency-Key");
    const call = key ? `charge ${key}` : `mark ${await request.text()}`;
    const status = statusOf(call, !calls.includes(call)) ?? 204;
    calls.push(call);
    if (status === HANGS) await once(stop.signal, "abort");
    if (!key && status === 204) paid.push(call.split(" ")[1]);
    return new Response(null, { status: status === HANGS ? 504 : status });
  });
  place.stack.defer(() => {
    stop.abort();
    return server.shutdown();
  });
  return { calls, paid };
}

/** Sends the orders, and starts a receiver that calls the shop on this port. */
async function receiveOrders(place, port, orders, flags = []) {
  const [handler] = blocksIn(read("README.md"), "A real handler", "ts");
  const shop = `const paymentsUrl = "http://127.0.0.1:${port}";
    const database = { async markPaid(body) {
      const { ok } = await fetch(paymentsUrl, { method: "POST", body });
      if (!ok) throw new Error("the database is down");
    } };`;
  const cwd = await edited(
    place,
    "defer",
    [IMPORT, `${IMPORT} ${shop}`],
    [
      "deferMessageOnError, ",
      "deferMessageOnError, DeferMessageAction, DontAckAction, dontAckOnError, RejectMessageAction, ",
    ],
    ["const handler =", `${handler}\nconst replaced =`],
    [
      "topic, parse,",
      "topic, parse: (b) => JSON.parse(new TextDecoder().decode(b)),",
    ],
  );
  for (const orderId of orders) {
    const body = JSON.stringify({ orderId, cents: orderId === "free" ? 0 : 5 });
    await place.broker.send(place.topic, { id: orderId, body, key: "k" });
  }
  return place.script("defer:receive", flags, { cwd });
}

testOn(BROKERS, "the real handler takes all three actions", async (place) => {
  const port = freePort();
  const firstAnswers = {
    "charge declined": 402,
    "charge limited": 429,
    "charge slow": HANGS,
    "mark outage": 503,
  };
  const { calls, paid } = openShop(
    place,
    port,
    (call, isFirst) => isFirst ? firstAnswers[call] : undefined,
  );
  const orders = ["free", "declined", "limited", "slow", "outage", "fine"];
  const receive = await receiveOrders(place, port, orders);
  await until("four payments", () => paid.length === 4);
  assertMatch(
    receive.lines.slice(1).map(({ text }) => text).join("\n"),
    new RegExp(`^rejected free: DeliveryError: nothing to charge
rejected declined: DeliveryError: HTTP 402
deferred limited for 1000 ms: HTTP 429
deferred slow for 1000 ms: no answer: .*time.*
not acked outage: the database is down$`),
  );
  assert(paid.indexOf("outage") < paid.indexOf("fine"));
  // It was charged again, under the same key.
  assertEquals(calls.filter((call) => call === "charge outage").length, 2);
});

// With one short delay, a handler that defers would soon fill the DLQ.
const ONE_DELAY = ["--delays", "50"];
const ORDERS = range(3).map((n) => `order-${n}`);

testOn(BROKERS, "the real handler waits out an outage", async (place) => {
  place.delaysUsed.add(50);
  const port = freePort();
  const receive = await receiveOrders(place, port, ORDERS, ONE_DELAY);
  await receive.prints(/^not acked order-1: .*refused/i, 2);

  const outages = [500, 503, 401, 403, 404];
  const answers = outages.flatMap((status) => [status, status]);
  const { paid } = openShop(place, port, () => answers.shift());
  await until("every payment", () => paid.length === ORDERS.length);
  for (const status of outages) {
    await receive.prints(new RegExp(`^not acked order-1: HTTP ${status}$`), 2);
  }
  assertEquals(receive.matching(/^(deferred|rejected)/), []);
  assertEquals(paid, ORDERS);
});

testOn(BROKERS, "the real handler waits for a hung service", async (place) => {
  place.delaysUsed.add(50);
  const port = freePort();
  let answer = HANGS;
  const { paid } = openShop(place, port, () => answer);
  const receive = await receiveOrders(place, port, ORDERS, ONE_DELAY);
  await receive.prints(/^(not acked|rejected)/, 2);
  assertEquals(receive.matching(/^rejected/), []);
  answer = undefined;
  await until("every payment", () => paid.length === ORDERS.length);
  assertEquals(paid.toSorted(), ORDERS);
  assertEquals(await place.dlq().list(), []);
});
