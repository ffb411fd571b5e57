// SPDX-License-Identifier: MIT

import type { Command, Env } from "./processes.ts";

export type Broker = "kafka" | "rabbitmq";
export const BROKERS: Broker[] = ["kafka", "rabbitmq"];
export const TITLES = { kafka: "Kafka", rabbitmq: "RabbitMQ" } as const;

export interface Instance {
  broker: Broker;
  folder: string;
  port: number;
  /** Kafka's controller, or RabbitMQ's management page. */
  secondPort: number;
  /** More settings, for a test's broker. It is then always a small process. */
  settings?: Record<string, string>;
  /** For a RabbitMQ that is one node of a test's cluster. */
  member?: Member;
}

export interface Member {
  node: string;
  /** The first of them runs the name server that they share. */
  nodes: string[];
  nameServerPort: number;
  cookie: string;
}

export interface Launch {
  command: Command;
  env?: Env;
}
