// SPDX-License-Identifier: MIT

// The rows of the benchmark, and their targets.

import {
  type Figure,
  late,
  letters,
  parking,
  rate,
  scale,
  statusScale,
} from "./figures.ts";
import { recovery } from "./recovery.ts";

const IO = { concurrency: 100, ioMs: 10 };
const REJECTING = { concurrency: 100, rejectEvery: 10 };
const SENDING = { concurrency: 100, task: "send" } as const;
const ASYNC_RETRY = { client: "async-retry" } as const;
const RASCAL = { client: "rascal" } as const;

// Each count makes a measurement last some seconds.
export const ROWS: Record<string, () => Promise<Figure[]>> = {
  "kafka:io": () =>
    rate("kafka", { ...IO, count: 30_000 }, { ...ASYNC_RETRY, count: 3000 }, 6),
  "kafka:reject": () =>
    rate("kafka", { ...REJECTING, count: 60_000 }, {
      ...ASYNC_RETRY,
      count: 40_000,
    }, 1),
  "kafka:reject:node": () =>
    rate("kafka", { ...REJECTING, node: true, count: 60_000 }, {
      ...ASYNC_RETRY,
      count: 40_000,
    }, 2),
  "kafka:plain": () =>
    rate("kafka", { count: 300_000 }, { client: "kafkajs" }, 0.6),
  "kafka:send": () =>
    rate("kafka", { ...SENDING, count: 40_000 }, {
      client: "kafkajs",
      count: 5000,
    }, 1),
  "kafka:letters": () => letters("kafka"),
  "kafka:status": () => statusScale("kafka"),
  "kafka:scale": () => scale("kafka", IO),
  "kafka:late": () => late("kafka", 15),
  "kafka:recovery": () => recovery("kafka", { killed: 1, hung: 2 }),
  "rabbitmq:io": () => rate("rabbitmq", { ...IO, count: 15_000 }, RASCAL, 1.1),
  "rabbitmq:reject": () =>
    rate("rabbitmq", { ...REJECTING, count: 15_000 }, RASCAL, 2),
  "rabbitmq:reject:node": () =>
    rate("rabbitmq", { ...REJECTING, node: true, count: 15_000 }, RASCAL, 2),
  "rabbitmq:prefetch": () =>
    rate(
      "rabbitmq",
      { concurrency: 100, prefetch: 100, count: 30_000 },
      RASCAL,
      1,
    ),
  "rabbitmq:send": () =>
    rate("rabbitmq", { ...SENDING, count: 15_000 }, RASCAL, 1),
  "rabbitmq:letters": () => letters("rabbitmq"),
  "rabbitmq:status": () => statusScale("rabbitmq"),
  "rabbitmq:scale": () => scale("rabbitmq", IO),
  "rabbitmq:late": () => late("rabbitmq", 5),
  // Both wait for RabbitMQ to take back what the failed node holds.
  "rabbitmq:recovery": () => recovery("rabbitmq", { killed: 0.9, hung: 0.9 }),
  "in-order": parking,
};
