// SPDX-License-Identifier: MIT

import process from "node:process";
import { deferMessageOnError, RejectMessageAction } from "@handler-throws/pump";
import { connect } from "@handler-throws/pump/kafka";
import { charge } from "./payments.js";

const stop = new AbortController();
process.on("SIGINT", () => stop.abort());

const broker = await connect({ brokers: ["localhost:9092"] });
try {
  await broker.receive({
    topic: "orders",
    parse: (body) => JSON.parse(new TextDecoder().decode(body)),
    handler: deferMessageOnError(async ({ body: order }) => {
      if (!(order?.total > 0)) throw new RejectMessageAction("it has no total");
      await charge(order);
    }),
    delays: [1000, 60_000],
    signal: stop.signal,
  });
} finally {
  await broker.close();
}
