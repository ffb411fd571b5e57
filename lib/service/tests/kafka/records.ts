// SPDX-License-Identifier: MIT

// Writes many records with a plain producer, makes a topic afresh, and looks
// at a group.

import type { Admin, FetchOffsetsPartition, Message } from "kafkajs";
import { Connection } from "../../kafka/client/connection.ts";
import { type Place, range } from "../../../../compose/harness/place.ts";
import { type RawKafka, rawKafka } from "../../../../compose/harness/raw.ts";
import { DELETE } from "../../../../compose/harness/sabotage.ts";

/** Such as "old 1", "old 2"… */
export const named = (name: string, count: number): string[] =>
  range(count).map((n) => `${name} ${n}`);

/** To partition 0, from a new producer, which knows nothing of older topics. */
export async function write(
  place: Place,
  topic: string,
  values: string[],
  { batch = 100 } = {},
): Promise<void> {
  const { producer } = await rawKafka(place);
  for (let i = 0; i < values.length; i += batch) {
    const messages = values.slice(i, i + batch)
      .map((value) => ({ partition: 0, value }));
    await producer.send({ topic, messages });
  }
}

/** As one gzip batch. kafkajs's producer takes quadratic time to make one. */
export async function writeBatch(
  { options }: Place,
  topic: string,
  messages: Message[],
  { partition = 0 } = {},
): Promise<void> {
  const kafka = await Connection.open({ brokers: options.brokers! });
  const cluster = kafka.client().createCluster({});
  await cluster.connect();
  const topicData = [{ topic, partitions: [{ partition, messages }] }];
  await Object(cluster).brokerPool.seedBroker.produce({
    topicData,
    compression: 1,
  })
    .finally(() => kafka.close());
}

export async function remake(
  place: Place,
  topic: string,
  values: string[],
): Promise<void> {
  await DELETE.kafka(place, topic);
  await (await rawKafka(place)).create(topic, {}, { numPartitions: 1 });
  await write(place, topic, values);
}

/** The group's commit for partition 0. */
export async function commitOf(
  { admin }: RawKafka,
  groupId: string,
  topic: string,
): Promise<FetchOffsetsPartition | undefined> {
  const [{ partitions }] = await admin.fetchOffsets({
    groupId,
    topics: [topic],
  });
  return partitions.find(({ partition }) => partition === 0);
}

/** Commits for partition 0, as another client would. */
export async function commit(
  { kafka }: RawKafka,
  groupId: string,
  topic: string,
  offset: number,
  metadata?: string,
): Promise<void> {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 20 });
  await consumer.subscribe({ topic });
  consumer.on(consumer.events.GROUP_JOIN, () => consumer.pause([{ topic }]));
  await consumer.run({ autoCommit: false });
  await consumer.commitOffsets([
    { topic, partition: 0, offset: `${offset}`, metadata },
  ]);
  await consumer.disconnect();
}

export async function members(admin: Admin, group: string): Promise<string[]> {
  const { groups } = await admin.describeGroups([group]);
  return groups[0].members.map(({ memberId }) => memberId);
}
