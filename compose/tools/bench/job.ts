// SPDX-License-Identifier: MIT

// One measurement: what it is to do, and running it in a fresh process.

import {
  kafkaAddress,
  rabbitmqAddress,
} from "../../../lib/service/command/address.ts";
import type { Broker } from "../../brokers/kinds.ts";
import { Script } from "../../demo/script.ts";
import { nodeProject } from "./node.ts";

export interface Job {
  broker: Broker;
  brokers: string[];
  url: string;
  task:
    | "receive"
    | "send"
    | "counts"
    | "status"
    | "list"
    | "replay one"
    | "replay all";
  client: "pump" | "kafkajs" | "rascal" | "async-retry";
  /** Under the `node` on the PATH, from the tarball. */
  node?: boolean;
  topic: string;
  group: string;
  count: number;
  concurrency?: number;
  /** Ours. Rascal's is the concurrency. */
  prefetch?: number;
  ioMs?: number;
  rejectEvery?: number;
  /** Of the letter to replay. */
  id?: string;
}

export interface Result {
  ms: number;
  peakKb: number;
}

type Needed = "broker" | "topic" | "count";

export async function measure(
  given: Pick<Job, Needed> & Partial<Job>,
): Promise<Result> {
  const usual = { task: "receive", client: "pump", group: given.topic };
  const job = { ...kafkaAddress(), ...rabbitmqAddress(), ...usual, ...given };
  const json = JSON.stringify(job);
  const loop = job.node
    ? new Script(["loop.js", json], {
      program: "node",
      cwd: await nodeProject(),
    })
    : new Script(["run", "-A", "compose/tools/bench/loop.ts", json]);
  await loop.exited;
  return JSON.parse((await loop.prints(/^{"ms"/))[0].text);
}
