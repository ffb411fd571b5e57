// SPDX-License-Identifier: MIT

// What set-up asks of a running broker: whether it serves, and to tidy up.

import amqplib from "amqplib";
import { Connection } from "../../lib/service/kafka/client/connection.ts";
import {
  kafkaAddress,
  rabbitmqAddress,
} from "../../lib/service/command/address.ts";
import {
  DEFAULT_DELAYS,
  dlqOf,
  waitQueueOf,
} from "../../lib/service/transport/contract.ts";
import { UnreachableError } from "../../lib/service/transport/session.ts";
import { Connection as RabbitMq } from "../../lib/service/rabbitmq/client/connection.ts";
import type { Broker } from "./kinds.ts";

/** Throws if it answers with a refusal. The default address is the user's. */
export async function serves(
  broker: Broker,
  address?: string,
): Promise<boolean> {
  try {
    if (broker === "rabbitmq") {
      const once = { retryMs: 0 };
      await (await RabbitMq.open(rabbitmqAddress(address), once)).close();
      return true;
    }
    const kafka = await Connection.open(kafkaAddress(address));
    // Asking about any group makes a new Kafka set up its group coordinator.
    return await kafka.admin((admin) => admin.describeGroups(["up"]))
      .then(() => true, () => false)
      .finally(() => kafka.close());
  } catch (error) {
    if (error instanceof UnreachableError) return false;
    throw error;
  }
}

export function throwawayName(purpose: string): string {
  return `${purpose}.${crypto.randomUUID().slice(0, 8)}`;
}

/**
 * Deletes a throwaway topic, and the queues and groups that are named for it.
 */
export async function deleteTopic(
  broker: Broker,
  topic: string,
  delays: number[],
): Promise<void> {
  if (broker === "rabbitmq") {
    const connection = await amqplib.connect(rabbitmqAddress().url);
    const channel = await connection.createChannel();
    // AMQP can't list queues, so we are told the delays.
    const waits = [...delays, ...DEFAULT_DELAYS].map((delay) =>
      waitQueueOf(topic, delay)
    );
    for (const name of [...waits, topic, dlqOf(topic)]) {
      await channel.deleteQueue(name);
    }
    return await connection.close();
  }
  const ours = (name: string): boolean => `${name}.`.startsWith(`${topic}.`);
  const kafka = await Connection.open(kafkaAddress());
  await kafka.admin(async (admin) => {
    await admin.deleteTopics({
      topics: (await admin.listTopics()).filter(ours),
    });
    const { groups } = await admin.listGroups();
    // A killed receiver's group can't be deleted yet. Kafka drops it later.
    await admin.deleteGroups(groups.map((g) => g.groupId).filter(ours))
      .catch(() => {});
  }).finally(() => kafka.close());
}
