// SPDX-License-Identifier: MIT

import process from "node:process";
import { deferMessageOnError, RejectMessageAction } from "@handler-throws/pump";
import { connect } from "@handler-throws/pump/kafka";
import { charge, type Order } from "./payments.ts";

const parse = (body: Uint8Array): Order =>
  JSON.parse(new TextDecoder().decode(body));

// Ctrl-C sends SIGINT. Docker, Kubernetes and systemd send SIGTERM.
const stop = new AbortController();
process.on("SIGINT", () => stop.abort());
process.on("SIGTERM", () => stop.abort());

const broker = await connect({ brokers: ["localhost:9092"] });
try {
  await broker.receive({
    topic: "orders",
    parse,
    handler: deferMessageOnError<Order>(async ({ body: order }) => {
      if (!(order?.total > 0)) throw new RejectMessageAction("it has no total");
      await charge(order);
    }),
    delays: [1000, 60_000],
    signal: stop.signal,
  });
} finally {
  await broker.close();
}
