// SPDX-License-Identifier: MIT

// What ack, reject, defer and don't-ack mean on Kafka, for a service.

import type { Envelope } from "../envelope.ts";
import { dlqOf, type Transport, waitQueueOf } from "../transport/contract.ts";
import { transportOn } from "../transport/driver.ts";
import { checkName, wrong } from "../transport/options.ts";
import type { Receiver } from "../transport/receiver.ts";
import { unlessStalled } from "../transport/session.ts";
import { Connection } from "./client/connection.ts";
import type { KafkaOptions } from "./client/options.ts";
import { GroupConsumer } from "./receive/consumer.ts";
import { chooseFirstOffsets, markAsOurs } from "./receive/first-start.ts";
import type { Reading } from "./receive/reading.ts";
import { letterStore } from "./dlq/dead-letters.ts";
import { warnIfLettersExpire } from "./dlq/retention.ts";
import { throwExplained } from "./client/errors.ts";
import { fromRecord } from "./client/record.ts";

export type { KafkaOptions };

export interface KafkaName {
  topic: string;
  /** By default the topic. It also names the DLQ and the retry topics. */
  group?: string;
  /**
   * Whether to start at the oldest record where the group has no offset. Left
   * out, a new group does, and one that another client began is refused.
   */
  fromBeginning?: boolean;
}

/** A sender's header: read it with `asText`. One that came twice is a list. */
export type KafkaHeader = Uint8Array | null | (Uint8Array | null)[] | undefined;

export async function connect(
  options: KafkaOptions,
): Promise<Transport<KafkaName, KafkaHeader>> {
  const kafka = await Connection.open(options);
  return transportOn<KafkaName>({
    kind: "Kafka",
    send: (topic, envelope) => kafka.produce(topic, envelope, topic),
    sendCopy: (topic, copy, source) => kafka.produce(topic, copy, source),
    receive: (receiver, name) => receive(kafka, receiver, name),
    letters: (of, name) => letterStore(kafka, of, name),
    close: () => kafka.close(),
  }) as Transport<KafkaName, KafkaHeader>;
}

async function receive<T>(
  kafka: Connection,
  receiver: Receiver<T>,
  given: KafkaName,
): Promise<void> {
  const { topic, delays, concurrency, log } = receiver.subscription;
  const { group = topic, fromBeginning } = given;
  checkName("group", group);
  if (fromBeginning !== undefined && typeof fromBeginning !== "boolean") {
    throw wrong("fromBeginning", "true or false", fromBeginning);
  }
  let consumer: GroupConsumer;

  const store = (
    to: string,
    copy: Envelope,
    signal: AbortSignal,
  ): Promise<void> => unlessStalled(kafka.produce(to, copy, topic), signal);

  const handle: Reading["handle"] = (
    from,
    record,
    redeliveries,
    signal,
    wait,
  ) => {
    const isCopy = from.topic !== topic;
    const { envelope, handledCount, origin } = fromRecord(from, record, isCopy);
    return receiver.deliver({
      envelope,
      handledCount,
      redeliveries,
      origin,
      wait,
      // Kafka keeps one offset for a partition. The next commit moves that as
      // far as the records are settled.
      ack: () => from.settle(record),
      copyToDlq: (copy) => store(dlqOf(group), copy, signal),
      // Kafka has no delay, so each delay is a topic that we read late.
      async copyToWaitQueue(copy, delay) {
        await store(waitQueueOf(group, delay), copy, signal);
        consumer.membership.subscribe(waitQueueOf(group, delay));
      },
    }, signal);
  };

  const reading: Reading = {
    topic,
    group,
    fromBeginning: fromBeginning ?? true,
    concurrency,
    log,
    lanes: (session) => receiver.lanes(session),
    handle,
    former: new Map(),
  };
  let isStarting = true;
  await receiver.stayConnected(kafka, async (session) => {
    const needsMark = isStarting &&
      await chooseFirstOffsets(kafka, { topic, group, fromBeginning, log });
    // Replayed letters come through the retry topic that has no delay.
    const waits = [0, ...delays].map((delay) => waitQueueOf(group, delay));
    await kafka.declare(topic, [dlqOf(group), ...waits], log);
    if (needsMark) await markAsOurs(kafka, group);
    if (isStarting) await warnIfLettersExpire(kafka, dlqOf(group), log);
    isStarting = false;
    if (session.signal.aborted) return;
    consumer = new GroupConsumer(kafka, session, reading);
    for (const each of [topic, ...waits]) consumer.membership.subscribe(each);
    await consumer.start().catch(throwExplained);
  });
}
