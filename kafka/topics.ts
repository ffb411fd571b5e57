// SPDX-License-Identifier: MIT

// Creates topics that never drop a record. A topic that exists is left as it
// is.

import kafkajs, { type Admin } from "kafkajs";
import { sleep } from "../lib/wait.ts";
import { hasCode } from "./errors.ts";

const KEEP_EVERYTHING = {
  "cleanup.policy": "delete", // Compaction would keep one record for each key.
  "retention.ms": -1,
  "retention.bytes": -1,
};

export async function declareTopics(
  admin: Admin,
  source: string,
  copies: string[],
): Promise<void> {
  const existing = new Set(await admin.listTopics());
  if (!existing.has(source)) await create(admin, [source], KEEP_EVERYTHING);

  const missing = [...new Set(copies)].filter((name) => !existing.has(name));
  if (missing.length === 0) return;
  // A copy has our headers too, and may be compressed less well.
  const room = 2 * await sizeLimit(admin, source) + 16_384;
  await create(admin, missing, {
    ...KEEP_EVERYTHING,
    "max.message.bytes": Math.min(room, 2 ** 31 - 1),
  });
}

async function create(
  admin: Admin,
  topics: string[],
  config: Record<string, string | number>,
): Promise<void> {
  const configEntries = Object.entries(config)
    .map(([name, value]) => ({ name, value: String(value) }));
  await admin.createTopics({
    topics: topics.map((topic) => ({ topic, numPartitions: 3, configEntries })),
    waitForLeaders: false, // It gives up on a broker that has yet to hear of them.
  });
  await onceKnown(() => admin.fetchTopicMetadata({ topics }));
}

async function sizeLimit(admin: Admin, name: string): Promise<number> {
  const type = kafkajs.ConfigResourceTypes.TOPIC;
  const { resources } = await onceKnown(() =>
    admin.describeConfigs({
      resources: [{ type, name, configNames: ["max.message.bytes"] }],
      includeSynonyms: false,
    })
  );
  return Number(resources[0].configEntries[0].configValue);
}

/** A broker hears of a new topic a moment after the controller has made it. */
async function onceKnown<T>(ask: () => Promise<T>): Promise<T> {
  for (let tries = 1;; tries++) {
    try {
      return await ask();
    } catch (error) {
      if (tries === 100 || !hasCode(error, /UNKNOWN_TOPIC/)) throw error;
      await sleep(50);
    }
  }
}
