// SPDX-License-Identifier: MIT

import { createServer } from "node:http";
import process from "node:process";
import { deferMessageOnError } from "@handler-throws/pump";
import { connect } from "@handler-throws/pump/kafka";
import { charge, database, type Order, refund } from "./payments.ts";

function parse(body: Uint8Array): Order {
  const order = JSON.parse(new TextDecoder().decode(body));
  if (!(order?.total > 0)) throw new Error("no total");
  return order;
}
const delays = [1000, 10_000, 60_000, 600_000];

const broker = await connect({ brokers: ["localhost:9092"] });

// Ctrl-C sends SIGINT. Docker, Kubernetes and systemd send SIGTERM.
process.on("SIGINT", () => broker.close());
process.on("SIGTERM", () => broker.close());

const states: Record<string, string> = {};
const health = createServer((_, response) => {
  const ready = Object.values(states).every((state) => state === "receiving");
  response.writeHead(ready ? 200 : 503).end(JSON.stringify(states));
}).listen(8080);

try {
  await Promise.all([
    broker.receive<Order>({
      topic: "orders",
      group: "billing", // Two services that left this out would split the topic.
      parse,
      handler: deferMessageOnError(({ body, signal }) => charge(body, signal)),
      delays,
      onState: (state) => states.orders = state,
    }),
    broker.receive<Order>({
      topic: "refunds",
      group: "billing-refunds", // A group reads one topic.
      parse,
      handler: deferMessageOnError(({ body, signal }) => refund(body, signal)),
      delays,
      onState: (state) => states.refunds = state,
    }),
  ]);
} finally {
  await broker.close(); // If one receiver has failed, this stops the other.
  await database.close(); // Only now: until then, handlers need it.
  health.close();
}
