// SPDX-License-Identifier: MIT

// Numbers each batch, so that Kafka drops a write that we gave up on and that
// arrives after its retry. kafkajs's idempotent producer takes a number back
// when a write fails, and can then give it to other records, which Kafka would
// confirm and drop. Here a number belongs to its records for good.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import { randomInt } from "node:crypto";
import type { Cluster, Message } from "kafkajs";
import { hasCode } from "../../../kafka.ts";
import { sleep } from "../../transport/session.ts";
import { isMoving } from "./coordinator.ts";
import type { Sockets } from "./sockets.ts";

/** Kafka has lost track of our id, or won't take a numbered batch. */
const ID_REFUSED = /SEQUENCE|PRODUCER|CLUSTER_AUTHORIZATION|MESSAGE_FORMAT/;

/** How a broker says that it gives no id. A proxy that forbids it hangs up. */
const NO_ID = /ProtocolError|DoesNotSupportApiKey/;
const HUNG_UP = /ConnectionClosedError/;

/**
 * A cluster that comes back empty gives our id to someone else, and would take
 * our batch for one of theirs. It can tell if the epochs differ, and a producer
 * may raise its own.
 */
const randomEpoch = (): number => randomInt(1, 30_000);

/** A broker that has just started has no ids until the controller answers. */
const ID_WAIT_MS = 2000;

/** One topic's batches under one producer id. */
class Series {
  /** Whether Kafka has refused, so that they go with no id. */
  isPlain = false;
  id?: { producerId: string; producerEpoch: number };
  readonly #next = new Map<number, number>();
  readonly #given = new WeakMap<Message, number>();
  /** Without one, it takes the epoch that Kafka gives. */
  readonly epoch?: number;

  constructor(epoch?: number) {
    this.epoch = epoch;
  }

  /** A retry has the same records for a partition, and so the same number. */
  sequenceOf(partition: number, messages: Message[]): number {
    if (!this.#given.has(messages[0])) {
      const next = this.#next.get(partition) ?? 0;
      this.#given.set(messages[0], next);
      this.#next.set(partition, (next + messages.length) % 2 ** 31);
    }
    return this.#given.get(messages[0])!;
  }
}

/** It keeps its numbers through every try, even on another connection. */
export interface Batch {
  messages: Message[];
  series?: Series;
}

export class Idempotence {
  /** If the user has asked for it, a refusal fails the send. */
  readonly #isRequired: boolean;
  #waitsForIdUntil?: number;
  /** The series in which each topic's next batch goes. */
  readonly #next = new Map<string, Series>();
  /** The series of each topic's batch that is being sent. */
  readonly #current = new Map<string, Series>();

  constructor(cluster: Cluster, sockets: Sockets, idempotent?: boolean) {
    this.#isRequired = Boolean(idempotent);
    if (idempotent === false) return;
    // The cluster that we reach next may not know our ids.
    sockets.onClose = () => this.#next.clear();
    const pool = Object(cluster).brokerPool;
    const { createBroker } = pool;
    pool.createBroker = (options: unknown) => {
      const broker = createBroker(options);
      const { produce } = broker;
      broker.produce = async (request: unknown) =>
        produce.call(broker, await this.#numbered(request, broker));
      return broker;
    };
  }

  /** `write` stores one batch. A topic must have only one under way. */
  async run(
    topic: string,
    batch: Batch,
    write: () => Promise<void>,
  ): Promise<void> {
    batch.series ??= this.#next.get(topic) ?? new Series(randomEpoch());
    for (let tries = 1;; tries++) {
      this.#next.set(topic, batch.series);
      this.#current.set(topic, batch.series);
      try {
        return await write();
      } catch (error) {
        this.#next.delete(topic);
        if (tries > 2 || !hasCode(error, ID_REFUSED)) throw error;
        batch.series = new Series();
        // A new id was no cure.
        if (tries === 2) this.#doWithout(batch.series, error);
      }
    }
  }

  async #numbered(request: any, broker: unknown): Promise<unknown> {
    // kafkajs may write, with no topic, to a broker that a partition has left.
    const [data] = request.topicData;
    const series = this.#current.get(data?.topic);
    if (!series || series.isPlain) return request;
    if (!series.id) await this.#askForId(series, broker);
    if (!series.id) return request;
    for (const batch of data.partitions) {
      batch.firstSequence = series.sequenceOf(batch.partition, batch.messages);
    }
    return { ...request, ...series.id };
  }

  /** It asks the broker that the write is for, and so waits on no other. */
  async #askForId(
    series: Series,
    broker: any,
    isRepeat = false,
  ): Promise<void> {
    try {
      const { producerId, producerEpoch } = await broker
        .initProducerId({ transactionTimeout: 60_000 });
      // Two brokers may answer.
      series.id ??= {
        producerId,
        producerEpoch: series.epoch ?? producerEpoch,
      };
      this.#waitsForIdUntil = undefined;
    } catch (error: any) {
      if (HUNG_UP.test(error.name)) {
        if (isRepeat) return this.#doWithout(series, error);
        await broker.connect(); // Once may be chance.
        return await this.#askForId(series, broker, true);
      }
      if (!NO_ID.test(error.name)) throw error;
      if (!isMoving(error)) return this.#doWithout(series, error);
      this.#waitsForIdUntil ??= Date.now() + ID_WAIT_MS;
      if (Date.now() < this.#waitsForIdUntil) {
        return sleep(50).then(() => this.#askForId(series, broker));
      }
      if (this.#isRequired) throw error;
    }
  }

  #doWithout(series: Series, refusal: unknown): void {
    if (this.#isRequired) throw refusal;
    series.isPlain = true;
  }
}
