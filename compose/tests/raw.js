// SPDX-License-Identifier: MIT

// Other people's clients: kafkajs and amqplib, with nothing of ours in between.

import amqplib from "amqplib";
import kafkajs from "kafkajs";

export async function rawKafka({ options, stack }) {
  const kafka = new kafkajs.Kafka({ brokers: options.brokers, logLevel: 0 });
  const createPartitioner = kafkajs.Partitioners.DefaultPartitioner;
  const [admin, producer] = [
    kafka.admin(),
    kafka.producer({ createPartitioner }),
  ];
  for (const client of [admin, producer]) {
    await client.connect();
    stack.defer(() => client.disconnect());
  }
  const type = kafkajs.ConfigResourceTypes.TOPIC;
  return {
    kafka,
    admin,
    producer,
    async setting(name, key) {
      const resources = [{ type, name, configNames: [key] }];
      const { resources: [found] } = await admin.describeConfigs({ resources });
      return found.configEntries[0].configValue;
    },
    async configure(name, key, value) {
      const configEntries = [{ name: key, value }];
      await admin.alterConfigs({ resources: [{ type, name, configEntries }] });
      while (await this.setting(name, key) !== value);
    },
  };
}

export async function rawRabbit({ options, stack }) {
  const connection = await amqplib.connect(options.url, { noDelay: true });
  stack.defer(() => connection.close());
  return await connection.createConfirmChannel();
}
