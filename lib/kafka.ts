// SPDX-License-Identifier: MIT

// What kafkajs lacks: topics in which a copy is as safe as its original,
// headers that it can write back, and two fixes, which importing this applies.
// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import { setTimeout as sleep } from "node:timers/promises";
import type { Admin, Batch, IHeaders, Kafka, KafkaMessage } from "kafkajs";
import Broker from "kafkajs/src/broker/index.js";
import RequestQueue from "kafkajs/src/network/requestQueue/index.js";
import type { Delivery, Headers } from "./pump.ts";

export type Settings = Record<string, string | number>;
export class UnsafeTopicError extends Error {}

const IN_SYNC = "min.insync.replicas";
const KEEP_EVERYTHING: Settings = {
  "cleanup.policy": "delete", // Compaction would keep one record for each key.
  "retention.ms": -1,
  "retention.bytes": -1,
};

/** Creates what is missing. Resolves with every retry topic of the source. */
export async function createTopics(
  kafka: Kafka,
  source: string,
  ...copies: string[]
): Promise<string[]> {
  const admin = kafka.admin();
  await declare(admin, source, copies);
  // All of them, for a run with other delays may have left messages behind.
  const all = await admin.listTopics().finally(admin.disconnect);
  return all.filter((topic) => topic === `${source}.retry.${delayOf(topic)}`);
}

export const delayOf = (topic: string): number =>
  Number(topic.match(/\.retry\.(\d+)$/)?.[1] ?? 0);

/** Creates each topic with `make`, and refuses one that could lose a copy. */
export async function declare(
  admin: Admin,
  source: string,
  copies: string[],
  make: typeof create = create,
): Promise<void> {
  const existing = await admin.listTopics();
  for (let replicas = 3; !existing.includes(source); replicas--) {
    const inSync: Settings = replicas === 3 ? { [IN_SYNC]: 2 } : {};
    try {
      await make(admin, source, replicas, { ...KEEP_EVERYTHING, ...inSync });
      break;
    } catch (error) { // The cluster may have fewer nodes.
      if (replicas === 1 || !hasCode(error, /REPLICATION_FACTOR/)) throw error;
    }
  }
  if (copies.length === 0) return;
  const original = await describe(admin, source);
  const replicas = +original.replicas;
  // A copy has our headers too, and may be compressed less well.
  const room = 2 * +(original["max.message.bytes"] ?? 2 ** 20) + 16_384;
  const settings = {
    ...KEEP_EVERYTHING,
    [IN_SYNC]: original[IN_SYNC] ?? Math.ceil(replicas / 2),
    "max.message.bytes": Math.min(room, 2 ** 31 - 1),
  };
  for (const topic of new Set(copies)) {
    if (!existing.includes(topic)) await make(admin, topic, replicas, settings);
    else checkSafe(topic, await describe(admin, topic), original);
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
  const wanted = { topic, numPartitions: 3, replicationFactor, configEntries };
  await admin.createTopics({ topics: [wanted], waitForLeaders: false });
  await describe(admin, topic);
}

/** Throws, with the cure, if a copy would be less safe than its original. */
export function checkSafe(topic: string, its: Settings, of: Settings): void {
  function refuse(cure: string, tool = "kafka-configs"): never {
    const text = `${topic} could lose messages: ${cure}, with ${tool}`;
    throw new UnsafeTopicError(text);
  }
  const inSync = Math.min(+of[IN_SYNC], +of.replicas);
  if (+its.replicas < inSync || its.replicas === 1 && of.replicas !== 1) {
    refuse(`give it ${of.replicas} replicas`, "kafka-reassign-partitions");
  }
  if (+its[IN_SYNC] < inSync) refuse(`set its ${IN_SYNC} to ${inSync}`);
  const compacted = String(its["cleanup.policy"]).includes("compact");
  if (compacted) refuse("set its cleanup.policy to delete");
  const kept = +its["retention.ms"];
  if (kept >= 0 && kept <= delayOf(topic)) refuse("set its retention.ms to -1");
}

/** Its settings, if we may read them, and its number of `replicas`. */
export async function describe(admin: Admin, name: string): Promise<Settings> {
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
      const counts = topics[0].partitions.map((p) => p.replicas.length);
      const pairs = entries.map((e) => [e.configName, e.configValue]);
      return { ...Object.fromEntries(pairs), replicas: Math.min(...counts) };
    } catch (error) {
      const soon = tries < 100 && hasCode(error, /UNKNOWN_TOPIC|NOT_LEADER/);
      if (!soon) throw error;
      await sleep(50);
    }
  }
}

/** Whether it holds a protocol error, which kafkajs may wrap several deep. */
export function hasCode(error: any, code: RegExp): boolean {
  const inner = [error?.cause, error?.errors].flat().filter(Boolean);
  return code.test(error?.type ?? "") || inner.some((e) => hasCode(e, code));
}

/** A record for the pump. One from the source topic notes where it was read. */
export function fromRecord(
  source: string,
  { topic, partition }: Batch,
  { value, headers = {}, offset, timestamp }: KafkaMessage,
): Pick<Delivery, "id" | "body" | "headers"> {
  const id = `${headers.MessageId ?? ""}` || `${topic}-${partition}-${offset}`;
  const MessageId = headers.MessageId?.length ? headers.MessageId : id;
  const origin = topic === source && {
    OriginalPartition: partition,
    OriginalOffset: offset,
    OriginalTimestamp: timestamp,
    HandledCount: 0, // Whatever another service has forwarded.
    ReplayCount: undefined,
  };
  return { id, body: value, headers: { ...headers, MessageId, ...origin } };
}

/** kafkajs writes only text and bytes, though it reads a null header too. */
export function toHeaders(headers: Headers): IHeaders {
  const write = (v: unknown) => v instanceof Uint8Array ? v : String(v ?? "");
  const pairs = Object.entries(headers).map(([name, value]) => {
    const inherited = Reflect.get({}, name); // It adds that to "constructor".
    return [name, [value].flat().filter((v) => v !== inherited).map(write)];
  });
  return Object.fromEntries(pairs);
}

// With no request waiting, it re-arms a timer with a negative delay, for ever.
const { scheduleCheckPendingRequests } = RequestQueue.prototype;
RequestQueue.prototype.scheduleCheckPendingRequests = function (): void {
  if (this.pending.length > 0) scheduleCheckPendingRequests.call(this);
};

// It lets aborted records through when transactions overlap. We find them as
// Java's consumer does, and mark them as control records, which it hides.
const { fetch } = Broker.prototype;
Broker.prototype.fetch = async function (request: unknown): Promise<unknown> {
  const fetched = await fetch.call(this, request);
  for (const data of fetched.responses.flatMap((r: any) => r.partitions)) {
    const starts = data.abortedTransactions?.splice(0) ?? [];
    starts.sort((a: any, b: any) => b.firstOffset - a.firstOffset);
    const aborted = new Set<string>();
    for (const record of starts.length > 0 ? data.messages : []) {
      while (+starts.at(-1)?.firstOffset <= +record.offset) {
        aborted.add(starts.pop().producerId);
      }
      const { producerId, inTransaction } = record.batchContext;
      if (record.isControlRecord) aborted.delete(producerId);
      else record.isControlRecord = inTransaction && aborted.has(producerId);
    }
  }
  return fetched;
};
