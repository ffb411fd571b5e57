// SPDX-License-Identifier: MIT

// Other people's clients: kafkajs and amqplib, with nothing of ours in between.

import amqplib, { type ConfirmChannel } from "amqplib";
import kafkajs, {
  type Admin,
  type ITopicConfig,
  type Kafka,
  type Producer,
} from "kafkajs";
import { type Place, until } from "./place.ts";

export interface RawKafka {
  kafka: Kafka;
  admin: Admin;
  producer: Producer;
  setting(topic: string, key: string): Promise<string>;
  configure(topic: string, key: string, value: string): Promise<void>;
  create(
    topic: string,
    settings?: Record<string, string>,
    more?: Partial<ITopicConfig>,
  ): Promise<void>;
  /** The offsets that a topic still has, summed over its partitions. */
  size(topic: string): Promise<{ low: number; high: number }>;
}

export const createPartitioner = kafkajs.Partitioners.DefaultPartitioner;

export async function rawKafka({ options, stack }: Place): Promise<RawKafka> {
  const kafka = new kafkajs.Kafka({ brokers: options.brokers!, logLevel: 0 });
  const admin = kafka.admin();
  const producer = kafka.producer({ createPartitioner });
  for (const client of [admin, producer]) {
    await client.connect();
    stack.defer(() => client.disconnect());
  }
  const type = kafkajs.ConfigResourceTypes.TOPIC;
  const raw: RawKafka = {
    kafka,
    admin,
    producer,
    async setting(name, key) {
      const resources = [{ type, name, configNames: [key] }];
      const found = await admin.describeConfigs({
        resources,
        includeSynonyms: false,
      });
      return found.resources[0].configEntries[0].configValue;
    },
    async configure(name, key, value) {
      const resources = [{ type, name, configEntries: [{ name: key, value }] }];
      await admin.alterConfigs({ resources, validateOnly: false });
      await until(key, async () => await raw.setting(name, key) === value);
    },
    async create(topic, settings = {}, more = {}) {
      const configEntries = Object.entries(settings).map(([name, value]) => ({
        name,
        value,
      }));
      const topics = [{ topic, configEntries, ...more }];
      await admin.createTopics({ topics, waitForLeaders: false });
      await until(topic, () => raw.size(topic).catch(() => false));
    },
    async size(topic) {
      const all = await admin.fetchTopicOffsets(topic);
      const sum = (edge: "low" | "high"): number =>
        all.reduce((total, partition) => total + +partition[edge], 0);
      return { low: sum("low"), high: sum("high") };
    },
  };
  return raw;
}

export async function rawRabbit(
  { options, stack }: Place,
): Promise<ConfirmChannel> {
  const connection = await amqplib.connect(options.url as string, {
    noDelay: true,
  });
  connection.on("error", () => {});
  stack.defer(() => connection.close().catch(() => {}));
  return await connection.createConfirmChannel();
}
