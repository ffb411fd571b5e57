// SPDX-License-Identifier: MIT

// What keeps a Kafka sample alive: reconnecting, heartbeats and a clean stop.

import { isDeepStrictEqual } from "node:util";
import { type Admin, type Batch, type Consumer, Kafka } from "kafkajs";
import type { EachBatchHandler, KafkaConfig } from "kafkajs";
import type { KafkaMessage, Producer } from "kafkajs";
import {
  CLIENT,
  explain,
  incurable,
  overhear,
  tie,
} from "../service/kafka/client.ts";
import { fromRecord } from "../service/kafka/record.ts";
import {
  declare,
  keepTrimmed,
  retryTopics,
  useAdmin,
} from "../service/kafka/topics.ts";
import type { Arrival } from "../service/envelope.ts";
import type { Broker, Session } from "../service/transport/session.ts";
import { noop, reach, stayConnected } from "../service/transport/session.ts";
import { UsageError } from "./flags.ts";
import { log, run } from "./script.ts";

export function kafkaAddress(
  text: string = Deno.env.get("KAFKA_BROKERS") ?? "",
): { brokers: string[] } {
  const brokers = text.split(/[\s,]+/).filter(Boolean).map((broker) => {
    const [, host, port = "9092"] =
      broker.match(/^(?:plaintext:\/\/)?([\w.-]+)(?::(\d+))?\/?$/i) ?? [];
    if (host && +port > 0 && +port < 65536) return `${host}:${port}`;
    const got = text.includes("@") ? "a login" : `"${broker}"`;
    throw new UsageError(`KAFKA_BROKERS must be host:port pairs: got ${got}`);
  });
  return { brokers: brokers.length > 0 ? brokers : ["localhost:9092"] };
}

function withAdmin<T>(task: (admin: Admin) => Promise<T>): Promise<T> {
  return useAdmin(new Kafka({ ...CLIENT, ...kafkaAddress() }), task);
}

/** Throws if Kafka doesn't answer, so that a wrong address is one line. */
export async function findKafka(): Promise<Broker & { config: KafkaConfig }> {
  const config = { ...CLIENT, ...kafkaAddress() };
  const broker = { name: `Kafka at ${config.brokers}`, incurable, config };
  return await reach(broker, withAdmin(() => Promise.resolve(broker)));
}

/** Runs `open`, and runs it again whenever the connection has broken. */
export function listen(
  topic: string,
  open: (config: KafkaConfig, session: Session) => Promise<void>,
): Promise<never> {
  return run(async (signal) => {
    const broker = await findKafka();
    await stayConnected(
      broker,
      { queue: topic, log, signal },
      (session) =>
        open({ ...broker.config, ...overhear(session, log) }, session)
          .catch((error) => session.lose(explain(error))),
    );
  });
}

let retriesKnown: string[] = [];

/** Creates what is missing. Resolves with every retry topic that there is. */
export function createTopics(
  topic: string,
  ...copies: string[]
): Promise<string[]> {
  return withAdmin(async (admin) => {
    await declare(admin, topic, copies);
    return retriesKnown = await retryTopics(admin, topic);
  });
}

/** Connects both clients, and ends the session if they can't go on. */
export async function connect(
  session: Session,
  topic: string,
  producer: Producer,
  consumer: Consumer,
): Promise<void> {
  keepTrimmed({ session, consumer, log }, withAdmin, topic);
  tie(consumer, session);
  // A receiver that joins with other delays brings topics that all must read.
  consumer.on(consumer.events.GROUP_JOIN, async () => {
    const all = await withAdmin((admin) => retryTopics(admin, topic));
    const added = all.find((name) => !retriesKnown.includes(name));
    if (added) session.lose(`${added} is new`);
  });
  session.onEnd(() => producer.disconnect());
  await Promise.all([producer.connect(), consumer.connect()]);
}

const lastAcked = new Map<string, KafkaMessage | undefined>();
const lastRead = new Map<string, { offset: string; redeliveries: number }>();

/** Lets a handler be slow, and keeps its errors from kafkajs, which retries. */
export function guard(
  session: Session,
  each: EachBatchHandler,
): EachBatchHandler {
  return async (payload) => {
    const { batch, heartbeat } = payload;
    const place = `${batch.topic}/${batch.partition}`;
    // A handler that blocks gets us evicted before we commit. Don't repeat it.
    const acked = lastAcked.get(place);
    if (batch.messages.some((record) => isDeepStrictEqual(record, acked))) {
      return payload.resolveOffset(acked!.offset);
    }

    const turnEnds = Date.now() + 1000; // Then we commit, and others get a turn.
    const beating = setInterval(() => heartbeat().catch(noop), 500);
    let next = 0;
    await session.work(() =>
      each({
        ...payload,
        isRunning: () => !session.signal.aborted && Date.now() < turnEnds,
        resolveOffset(offset) {
          lastAcked.set(place, batch.messages[next++]);
          payload.resolveOffset(offset);
        },
      })
    );
    clearInterval(beating);
  };
}

/** Converts a record for the pump, and counts how often it has come again. */
export function read(
  topic: string,
  batch: Batch,
  record: KafkaMessage,
): Arrival {
  const [place, { offset }] = [`${batch.topic}/${batch.partition}`, record];
  const before = lastRead.get(place);
  const redeliveries = before?.offset === offset ? before.redeliveries + 1 : 0;
  lastRead.set(place, { offset, redeliveries });
  return { ...fromRecord(batch, record, batch.topic !== topic), redeliveries };
}
