// SPDX-License-Identifier: MIT

// Topics in which a copy is as safe as its original.

import type { Admin, Consumer, Kafka } from "kafkajs";
import type { Log } from "../pump.ts";
import { noop, type Session, sleep } from "../transport/session.ts";
import { explain, hasCode } from "./client.ts";

export type Settings = Record<string, string | number>;
export type WithAdmin = <T>(task: (admin: Admin) => Promise<T>) => Promise<T>;

const KEEP_EVERYTHING: Settings = {
  "cleanup.policy": "delete", // Compaction would keep one record for each key.
  "retention.ms": -1,
  "retention.bytes": -1,
};

/** A new one each time: an admin's calls spoil each other's cached metadata. */
export function useAdmin<T>(
  kafka: Kafka,
  task: (admin: Admin) => Promise<T>,
): Promise<T> {
  const admin = kafka.admin();
  return admin.connect().then(() => task(admin))
    .catch((error) => Promise.reject(explain(error)))
    .finally(() => void admin.disconnect().catch(noop));
}

/** The delay of one of this group's retry topics. For other topics, NaN. */
export function delayOf(group: string, topic: string): number {
  const delay = Number(topic.match(/\.retry\.(\d+)$/)?.[1]);
  return topic === `${group}.retry.${delay}` ? delay : NaN;
}

/** All of them, for other delay settings may have left messages behind. */
export async function retryTopics(admin: Admin, of: string): Promise<string[]> {
  return (await admin.listTopics()).filter((name) => delayOf(of, name) >= 0);
}

/** Creates what is missing, and refuses a topic that could lose a copy. */
export async function declare(
  admin: Admin,
  source: string,
  copies: string[],
  make: typeof create = create,
): Promise<void> {
  const existing = new Set(await admin.listTopics());
  for (let replicas = 3; !existing.has(source); replicas--) {
    const insync: Settings = replicas === 3 ? { "min.insync.replicas": 2 } : {};
    try {
      await make(admin, source, replicas, { ...KEEP_EVERYTHING, ...insync });
      break;
    } catch (error) { // The cluster may have fewer nodes.
      if (replicas === 1 || !hasCode(error, /REPLICATION_FACTOR/)) throw error;
    }
  }
  if (copies.length === 0) return;
  const original = await describe(admin, source);
  for (const topic of new Set(copies)) {
    if (existing.has(topic)) {
      const cure = cureFor(topic, await describe(admin, topic), original);
      const text = `${topic} could lose messages: ${cure}`;
      if (cure) {
        throw Object.assign(new Error(text), { type: "INVALID_CONFIG" });
      }
    } else {
      // A copy has our headers too, and may be compressed less well.
      const room = 2 * +(original["max.message.bytes"] ?? 2 ** 20) + 16_384;
      await make(admin, topic, +original.replicas, {
        ...KEEP_EVERYTHING,
        "min.insync.replicas": original["min.insync.replicas"] ??
          Math.ceil(+original.replicas / 2),
        "max.message.bytes": Math.min(room, 2 ** 31 - 1),
      });
    }
  }
}

export async function create(
  admin: Admin,
  topic: string,
  replicationFactor: number,
  settings: Settings,
): Promise<void> {
  const configEntries = Object.entries(settings)
    .map(([name, value]) => ({ name, value: String(value) }));
  const topics = [{
    topic,
    numPartitions: 3,
    replicationFactor,
    configEntries,
  }];
  await admin.createTopics({ topics, waitForLeaders: false });
  await describe(admin, topic);
}

/** What to change, if a copy in this topic is less safe than in its source. */
function cureFor(
  topic: string,
  its: Settings,
  source: Settings,
): string | void {
  const insync = Math.min(+source["min.insync.replicas"], +source.replicas);
  if (+its.replicas < insync || its.replicas === 1 && source.replicas !== 1) {
    return `give it ${source.replicas} replicas, as its source has, with kafka-reassign-partitions`;
  }
  if (+its["min.insync.replicas"] < insync) {
    return `set its min.insync.replicas to ${insync}, with kafka-configs`;
  }
  if (String(its["cleanup.policy"]).includes("compact")) {
    return "set its cleanup.policy to delete, with kafka-configs";
  }
  const delay = Number(topic.match(/\.retry\.(\d+)$/)?.[1] ?? 0);
  if (+its["retention.ms"] >= 0 && +its["retention.ms"] <= delay) {
    return "set its retention.ms to -1, with kafka-configs";
  }
}

/** Its settings, if we may read them, and its number of `replicas`. */
async function describe(admin: Admin, name: string): Promise<Settings> {
  // A broker hears of a new topic a moment after the controller has made it.
  for (let tries = 1;; tries++) {
    try {
      const { topics } = await admin.fetchTopicMetadata({ topics: [name] });
      await admin.fetchTopicOffsets(name); // Every leader is ready.
      const asked = { resources: [{ type: 2, name }], includeSynonyms: false };
      const entries = await admin.describeConfigs(asked).then(
        ({ resources }) => resources[0].configEntries,
        (error) => hasCode(error, /AUTHORIZATION/) ? [] : Promise.reject(error),
      );
      return {
        ...Object.fromEntries(
          entries.map((e) => [e.configName, e.configValue]),
        ),
        replicas: Math.min(
          ...topics[0].partitions.map((p) => p.replicas.length),
        ),
      };
    } catch (error) {
      if (tries === 100 || !hasCode(error, /UNKNOWN_TOPIC|NOT_LEADER/)) {
        throw error;
      }
      await sleep(50);
    }
  }
}

/**
 * Deletes finished retries, every 10 s and at the end. Left there, they would
 * all run again if the group's offsets expired.
 */
export function keepTrimmed(
  { session, consumer, log }: {
    session: Session;
    consumer: Consumer;
    log: Log;
  },
  withAdmin: WithAdmin,
  groupId: string,
): void {
  let [moved, said] = [true, ""];
  consumer.on(consumer.events.COMMIT_OFFSETS, ({ payload }) => {
    moved ||= payload.topics.some(({ topic }) => delayOf(groupId, topic) >= 0);
  });
  const trim = (): unknown =>
    moved && withAdmin(async (admin) => {
      moved = false;
      for (
        const { topic, partitions } of await admin.fetchOffsets({ groupId })
      ) {
        const read = partitions.filter(({ offset }) => +offset > 0);
        if (isNaN(delayOf(groupId, topic)) || read.length === 0) continue;
        await admin.fetchTopicOffsets(topic); // The next call relies on it.
        await admin.deleteTopicRecords({ topic, partitions: read });
      }
    }).catch((error) => {
      moved = true;
      if (said || !hasCode(error, /AUTHORIZATION/)) return;
      log.warn(said = `finished retries are not deleted: ${error.message}`);
    });
  const timer = setInterval(trim, 10_000);
  session.onEnd(() => (clearInterval(timer), trim()));
}
