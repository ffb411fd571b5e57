// SPDX-License-Identifier: MIT

// The options of `connect`, which are kafkajs's own, and our defaults for them.

import type { ConsumerConfig, KafkaConfig, ProducerConfig } from "kafkajs";
import { checkOptions } from "../../transport/options.ts";

/** These go straight to kafkajs, over our defaults. */
export interface KafkaOptions extends KafkaConfig {
  producer?: ProducerConfig;
  consumer?: Omit<ConsumerConfig, "groupId">;
}

const OPTIONS = [
  ...["brokers", "ssl", "sasl", "clientId", "producer", "consumer", "retry"],
  ...["connectionTimeout", "authenticationTimeout", "requestTimeout"],
  ...["reauthenticationThreshold", "enforceRequestTimeout", "socketFactory"],
  ...["logLevel", "logCreator"],
];

const PRODUCER_OPTIONS = [
  ...["createPartitioner", "retry", "metadataMaxAge", "allowAutoTopicCreation"],
  ...["idempotent", "transactionalId", "transactionTimeout"],
  "maxInFlightRequests",
];

const CONSUMER = {
  allowAutoTopicCreation: false,
  sessionTimeout: 10_000, // How long a killed receiver keeps its partitions.
  rebalanceTimeout: 300_000, // How long a rebalance may wait for a member.
  metadataMaxAge: 10_000, // How soon we notice a new partition.
  maxWaitTimeInMs: 250, // A paused partition resumes with the next fetch.
  minBytes: 1,
  // Small fetches are garbage sooner. A larger batch still comes, alone.
  maxBytes: 262_144,
  maxBytesPerPartition: 2 ** 20,
};

const CONSUMER_OPTIONS = [
  ...Object.keys(CONSUMER),
  ...["heartbeatInterval", "partitionAssigners", "retry", "readUncommitted"],
  ...["maxInFlightRequests", "rackId"],
];

/** What kafkajs's consumer is told, and its name in a subscription. */
const MOVED = {
  groupId: "group",
  fromBeginning: "fromBeginning",
  partitionsConsumedConcurrently: "concurrency",
};

export function checkKafkaOptions(options: KafkaOptions): void {
  checkOptions("connect", options, OPTIONS);
  const { producer = {}, consumer = {} } = options;
  for (const [theirs, ours] of Object.entries(MOVED)) {
    if (!(theirs in Object(consumer))) continue;
    const remedy = `give each subscription its ${ours}`;
    throw new TypeError(`consumer takes no ${theirs}: ${remedy}`);
  }
  checkOptions("producer", producer, PRODUCER_OPTIONS);
  checkOptions("consumer", consumer, CONSUMER_OPTIONS);
}

export function consumerConfig(
  { consumer = {} }: KafkaOptions,
  groupId: string,
): ConsumerConfig {
  const given = Object.entries(consumer)
    .filter(([, value]) => value !== undefined);
  const config = { ...CONSUMER, ...Object.fromEntries(given), groupId };
  const heartbeatInterval = Math.min(1000, config.sessionTimeout / 4);
  return { heartbeatInterval, ...config };
}
