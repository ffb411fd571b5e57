// SPDX-License-Identifier: MIT

// The Kafka samples' chores, in four parts: the clients, records, topics, and
// two fixes to kafkajs. The confirm, the ack and the pause are in each
// receive.ts.

import { setTimeout as sleep } from "node:timers/promises";
import type {
  Admin,
  Batch,
  Consumer,
  IHeaders,
  Kafka,
  KafkaMessage,
} from "kafkajs";
// @ts-ignore: kafkajs has no types for its insides.
import Broker from "kafkajs/src/broker/index.js";
// @ts-ignore: The same.
import RequestQueue from "kafkajs/src/network/requestQueue/index.js";
import { type Delivery, type Headers, type Log, textOf } from "./pump.ts";

// 1. The clients.

export const PRODUCER_OPTIONS = {
  allowAutoTopicCreation: false, // Such a topic would expire its records.
};

export const CONSUMER_OPTIONS = {
  allowAutoTopicCreation: false,
  sessionTimeout: 10_000, // Kafka evicts a receiver that is silent for so long.
  maxWaitTimeInMs: 100, // A pause can't end until the next fetch does.
};

/** kafkajs reconnects by itself. We `fail` where that would be no cure. */
export function logOutages(
  consumer: Consumer,
  log: Log,
  fail: (error: unknown) => void,
): void {
  consumer.on(consumer.events.CRASH, ({ payload: { restart, error } }) => {
    const topicIsGone = error.message.includes("does not host");
    if (restart && !topicIsGone) log.warn(`reconnecting: ${textOf(error)}`);
    else fail(error);
  });
}

/** Yields each record, and sends heartbeats until the loop is done with it. */
export async function* withHeartbeats(
  records: KafkaMessage[],
  heartbeat: () => Promise<void>,
): AsyncGenerator<KafkaMessage> {
  for (const record of records) {
    // A heartbeat throws when we must rejoin the group. Between two records,
    // that error ends the batch, and kafkajs rejoins.
    await heartbeat();
    // In mid-record we ignore such an error, so that the handler can finish.
    const beating = setInterval(() => heartbeat().catch(() => {}), 1000);
    try {
      yield record;
    } finally {
      clearInterval(beating);
    }
  }
}

// 2. Records.

/** What the pump needs to know of a record. Call it once for each delivery. */
export function fromRecord(
  source: string,
  { topic, partition }: Batch,
  record: KafkaMessage,
): Pick<Delivery, "id" | "body" | "headers" | "redeliveries"> {
  const headers: Headers = { ...record.headers };
  // If the sender gave it no id, its position serves, and a copy keeps that.
  if (String(headers.MessageId ?? "") === "") {
    headers.MessageId = `${topic}-${partition}-${record.offset}`;
  }
  // Our retries and replays have topics of their own. So a record in the source
  // is new here, even if its sender has forwarded headers like ours.
  if (topic === source) {
    headers.OriginalPartition = partition;
    headers.OriginalOffset = record.offset;
    headers.OriginalTimestamp = record.timestamp;
    headers.HandledCount = 0;
    delete headers.ReplayCount;
  }
  const id = String(headers.MessageId);
  const redeliveries = countRedeliveries(`${topic}-${partition}`, record);
  return { id, body: record.value, headers, redeliveries };
}

// Kafka doesn't count redeliveries, so we note each partition's last record.
// This serves one receiver in a process, and starts again at a restart.
const lastSeen = new Map<string, { offset: string; count: number }>();
function countRedeliveries(partition: string, record: KafkaMessage): number {
  const last = lastSeen.get(partition);
  const count = last?.offset === record.offset ? last.count + 1 : 0;
  lastSeen.set(partition, { offset: record.offset, count });
  return count;
}

/** Headers as kafkajs can write them: for each name, a list of text or bytes. */
export function toHeaders(headers: Headers): IHeaders {
  const entries = Object.entries(headers).map(([name, given]) => {
    const values = Array.isArray(given) ? given : [given];
    // kafkajs reads a header named "constructor" with Object's own beside it.
    const inherited = Reflect.get({}, name);
    return [name, values.filter((value) => value !== inherited).map(writable)];
  });
  return Object.fromEntries(entries);
}

function writable(value: unknown): Uint8Array | string {
  return value instanceof Uint8Array ? value : String(value ?? "");
}

// 3. Topics. A copy must be as safe in its topic as the original was.

export type Settings = Record<string, string | number>;
export class UnsafeTopicError extends Error {}

const LARGEST_INT = 2 ** 31 - 1;
const IN_SYNC = "min.insync.replicas"; // How many must have a record.
const KEEP_EVERYTHING: Settings = {
  "cleanup.policy": "delete", // Compaction would keep one record for each key.
  "retention.ms": -1,
  "retention.bytes": -1,
};

/**
 * Creates the source and a receiver's own topics where they are missing, and
 * refuses any that `checkSafe` does. Resolves with the topics to read.
 */
export async function createTopics(
  kafka: Kafka,
  source: string,
  receiver?: { groupId: string; dlq: string; waitTopics?: string[] },
): Promise<string[]> {
  if (!receiver) {
    await withAdmin(kafka, (admin) => declare(admin, source, []));
    return [source];
  }
  const { groupId, dlq, waitTopics = [] } = receiver;
  waitTopics.forEach(checkDelay);
  // A replay can't put dead letters in the source, which other groups may read.
  // So `pump-dlq` sends them to this group's wait topic for a delay of 0.
  const retries = [`${groupId}.retry.0`, ...waitTopics];
  await withAdmin(kafka, (admin) => declare(admin, source, [dlq, ...retries]));
  return [source, ...retries];
}

function checkDelay(waitTopic: string): void {
  const delay = delayOf(waitTopic);
  if (!waitTopic.endsWith(`.retry.${delay}`) || delay > LARGEST_INT) {
    const rule = "a delay must be a whole number of ms, below 2^31";
    throw new Error(`${waitTopic} can't be a wait topic: ${rule}`);
  }
}

/** The delay that a wait topic is named for, and 0 for any other topic. */
export function delayOf(topic: string): number {
  return Number(topic.match(/\.retry\.(\d+)$/)?.[1] ?? 0);
}

/** Every topic that exists and is `waitTopic` of some delay. */
export async function findWaitTopics(
  kafka: Kafka,
  waitTopic: (delay: number) => string,
): Promise<string[]> {
  const topics = await withAdmin(kafka, (admin) => admin.listTopics());
  return topics.filter((topic) => topic === waitTopic(delayOf(topic)));
}

/** Resolves once the topic exists. After five seconds, it logs a doubt. */
export function waitForTopic(
  kafka: Kafka,
  topic: string,
  log: Log,
): Promise<void> {
  return withAdmin(kafka, async (admin) => {
    for (let tries = 1; !(await admin.listTopics()).includes(topic); tries++) {
      if (tries === 20) log.warn(`${topic} doesn't exist yet: check the name`);
      await sleep(250);
    }
  });
}

async function withAdmin<T>(
  kafka: Kafka,
  use: (admin: Admin) => Promise<T>,
): Promise<T> {
  const admin = kafka.admin();
  try {
    return await use(admin);
  } finally {
    await admin.disconnect();
  }
}

/** Creates each missing topic with `make`, and checks the copies that exist. */
export async function declare(
  admin: Admin,
  source: string,
  copies: string[],
  make: typeof create = create,
): Promise<void> {
  const existing = await admin.listTopics();
  if (!existing.includes(source)) await createSource(admin, source, make);
  if (copies.length === 0) return;

  const original = await describe(admin, source);
  const replicas = Number(original.replicas);
  const largestRecord = Number(original["max.message.bytes"] ?? 2 ** 20);
  const settings = {
    ...KEEP_EVERYTHING,
    [IN_SYNC]: original[IN_SYNC] ?? Math.ceil(replicas / 2),
    // A copy has our headers too, and may be compressed less well.
    "max.message.bytes": Math.min(2 * largestRecord + 16_384, LARGEST_INT),
  };
  for (const topic of new Set(copies)) {
    if (!existing.includes(topic)) await make(admin, topic, replicas, settings);
    else checkSafe(topic, await describe(admin, topic), original);
  }
}

/** With three replicas, or as many as the cluster has nodes for. */
async function createSource(
  admin: Admin,
  topic: string,
  make: typeof create,
): Promise<void> {
  for (const replicas of [3, 2, 1]) {
    const settings = { ...KEEP_EVERYTHING };
    if (replicas === 3) settings[IN_SYNC] = 2;
    try {
      return await make(admin, topic, replicas, settings);
    } catch (error) {
      if (replicas === 1 || !hasCode(error, /REPLICATION_FACTOR/)) throw error;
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
  const wanted = { topic, numPartitions: 3, replicationFactor, configEntries };
  await admin.createTopics({ topics: [wanted], waitForLeaders: false });
  await describe(admin, topic); // This waits until it is ready.
}

/**
 * Throws, with the cure, if a topic for copies is replicated less safely than
 * the source, is compacted, or deletes a retry before it is due. Any other
 * retention is its owner's choice, though letters then expire.
 */
export function checkSafe(
  topic: string,
  settings: Settings,
  source: Settings,
): void {
  function refuse(cure: string, tool = "kafka-configs"): never {
    const text = `${topic} could lose messages: ${cure}, with ${tool}`;
    throw new UnsafeTopicError(text);
  }
  const replicas = Number(settings.replicas);
  const sourceReplicas = Number(source.replicas);
  const inSync = Math.min(Number(source[IN_SYNC]), sourceReplicas);
  if (replicas < inSync || (replicas === 1 && sourceReplicas > 1)) {
    refuse(`give it ${sourceReplicas} replicas`, "kafka-reassign-partitions");
  }
  if (Number(settings[IN_SYNC]) < inSync) {
    refuse(`set its ${IN_SYNC} to ${inSync}`);
  }
  if (String(settings["cleanup.policy"]).includes("compact")) {
    refuse("set its cleanup.policy to delete");
  }
  const retention = Number(settings["retention.ms"]);
  if (retention >= 0 && retention <= delayOf(topic)) {
    refuse("set its retention.ms to -1");
  }
}

/** A topic's settings, if we may read them, and its number of `replicas`. */
export async function describe(admin: Admin, name: string): Promise<Settings> {
  for (let tries = 1;; tries++) {
    try {
      const { topics } = await admin.fetchTopicMetadata({ topics: [name] });
      await admin.fetchTopicOffsets(name); // Fails until it can take records.
      const partitions = topics.flatMap((topic) => topic.partitions);
      const replicas = Math.min(...partitions.map((p) => p.replicas.length));
      return { ...await settingsOf(admin, name), replicas };
    } catch (error) {
      // A broker hears of a new topic a moment after it has been created.
      const isTooNew = hasCode(error, /UNKNOWN_TOPIC|NOT_LEADER/);
      if (!isTooNew || tries === 100) throw error;
      await sleep(50);
    }
  }
}

async function settingsOf(admin: Admin, name: string): Promise<Settings> {
  const TOPIC = 2;
  try {
    const { resources } = await admin.describeConfigs({
      resources: [{ type: TOPIC, name }],
      includeSynonyms: false,
    });
    const all = resources.flatMap((resource) => resource.configEntries);
    return Object.fromEntries(all.map((e) => [e.configName, e.configValue]));
  } catch (error) {
    if (hasCode(error, /AUTHORIZATION/)) return {};
    throw error;
  }
}

/** Whether Kafka answered with this error, which kafkajs may wrap in others. */
export function hasCode(error: unknown, code: RegExp): boolean {
  if (!(error instanceof Object)) return false;
  const { type = "", cause, errors } = error as KafkaError;
  const wrapped = [cause, errors].flat();
  return code.test(type) || wrapped.some((inner) => hasCode(inner, code));
}

interface KafkaError {
  type?: string;
  cause?: unknown;
  errors?: unknown[];
}

// 4. Two fixes, which importing this file applies to all of kafkajs.

// With no request waiting, it sets a timer with a negative delay, for ever.
const { scheduleCheckPendingRequests } = RequestQueue.prototype;
RequestQueue.prototype.scheduleCheckPendingRequests = function (): void {
  if (this.pending.length > 0) scheduleCheckPendingRequests.call(this);
};

// When transactions overlap, it delivers the records of aborted ones.
const { fetch } = Broker.prototype;
Broker.prototype.fetch = async function (request: unknown): Promise<unknown> {
  const fetched = await fetch.call(this, request);
  for (const { partitions } of fetched.responses) {
    partitions.forEach(hideAborted);
  }
  return fetched;
};

/** Marks each aborted record as a control record, which kafkajs leaves out. */
function hideAborted(partition: FetchedPartition): void {
  const transactions = partition.abortedTransactions;
  if (!transactions?.length) return;
  partition.abortedTransactions = []; // kafkajs must not try as well.
  transactions.sort((a, b) => Number(a.firstOffset) - Number(b.firstOffset));

  const aborting = new Set<string>(); // Producers in an aborted transaction.
  let next = transactions.shift();
  for (const record of partition.messages) {
    while (next && Number(next.firstOffset) <= Number(record.offset)) {
      aborting.add(next.producerId);
      next = transactions.shift();
    }
    const { producerId, inTransaction } = record.batchContext;
    if (record.isControlRecord) aborting.delete(producerId); // It ends here.
    else record.isControlRecord = inTransaction && aborting.has(producerId);
  }
}

interface FetchedPartition {
  abortedTransactions?: { producerId: string; firstOffset: string }[];
  messages: {
    offset: string;
    isControlRecord: boolean;
    batchContext: { producerId: string; inTransaction: boolean };
  }[];
}
