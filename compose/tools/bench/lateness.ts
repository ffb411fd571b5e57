// SPDX-License-Identifier: MIT

import { connect as connectKafka } from "../../../lib/service/kafka/transport.ts";
import {
  kafkaAddress,
  rabbitmqAddress,
} from "../../../lib/service/command/address.ts";
import {
  DeferMessageAction,
  type Message,
} from "../../../lib/service/actions.ts";
import type { Transport } from "../../../lib/service/transport/contract.ts";
import { sleep } from "../../../lib/service/transport/session.ts";
import { connect as connectRabbitMq } from "../../../lib/service/rabbitmq/transport.ts";
import type { Broker } from "../../brokers/kinds.ts";

const parse = (body: Uint8Array): Uint8Array => body;
const log = { info() {}, warn() {}, error() {} };

function connect(broker: Broker): Promise<Transport> {
  return broker === "kafka"
    ? connectKafka(kafkaAddress())
    : connectRabbitMq(rabbitmqAddress());
}

/** How many ms after `delay` each of 300 deferred messages returned. */
export async function lateness(
  broker: Broker,
  topic: string,
  delay: number,
): Promise<number[]> {
  await using transport = await connect(broker);
  const done = new AbortController();
  const failedAt = new Map<string, number>();
  const late: number[] = [];
  function handler({ id, attempt }: Message<unknown>): void {
    if (attempt === 1) {
      failedAt.set(id, performance.now());
      throw new DeferMessageAction();
    }
    late.push(performance.now() - failedAt.get(id)! - delay);
    if (late.length === 300) done.abort();
  }
  async function send(): Promise<void> {
    for (let i = 0; i < 300; i++) {
      await transport.send(topic, { body: `${i}`, key: `${i}` });
      await sleep(10);
    }
  }
  const [delays, signal] = [[delay], done.signal];
  await Promise.all([
    transport.receive({ topic, parse, handler, delays, log, signal }),
    send(),
  ]);
  return late;
}
