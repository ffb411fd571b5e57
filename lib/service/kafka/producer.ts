// SPDX-License-Identifier: MIT

// A producer that lasts. Kafka answers one request at a time on a connection,
// so the records that come while it is busy go together in the next.

import type { ICustomPartitioner, Producer, RecordMetadata } from "kafkajs";
import type { Envelope } from "../pump.ts";
import { noop } from "../transport/session.ts";
import { hasCode } from "./client.ts";
import "./encoder.ts";
import { store } from "./record.ts";

interface Waiting {
  envelope: Envelope;
  resolve(): void;
  reject(error: unknown): void;
}

const BATCH_RECORDS = 500;
const BATCH_BYTES = 250_000;

export class BatchingProducer {
  readonly #create: () => Producer;
  readonly #waiting = new Map<string, Waiting[]>();
  readonly #sending = new Set<Promise<unknown>>();
  #producer?: Promise<Producer>;

  constructor(create: () => Producer) {
    this.#create = create;
  }

  connect(): Promise<Producer> {
    if (this.#producer) return this.#producer;
    const producer = this.#create();
    return this.#producer = producer.connect().then(() => producer, (error) => {
      producer.disconnect().catch(noop);
      throw error;
    });
  }

  /** Resolves once every in-sync replica has the record. */
  send(topic: string, envelope: Envelope): Promise<void> {
    return new Promise((resolve, reject) => {
      const line = this.#waiting.get(topic) ?? [];
      line.push({ envelope, resolve, reject });
      if (this.#waiting.has(topic)) return;
      this.#waiting.set(topic, line);
      queueMicrotask(() => this.#drain(topic, line));
    });
  }

  /** Lets it finish what it is sending. The next send connects afresh. */
  async disconnect(): Promise<void> {
    const producer = this.#producer;
    this.#producer = undefined;
    await Promise.allSettled(this.#sending);
    await producer?.then((connected) => connected.disconnect()).catch(noop);
  }

  async #drain(topic: string, line: Waiting[]): Promise<void> {
    while (line.length > 0) {
      let [count, bytes] = [0, 0];
      const most = Math.min(line.length, BATCH_RECORDS);
      while (count < most && bytes < BATCH_BYTES) {
        bytes += line[count++].envelope.body?.length ?? 0;
      }
      await this.#settle(topic, line.splice(0, count));
    }
    this.#waiting.delete(topic);
  }

  async #settle(topic: string, batch: Waiting[]): Promise<void> {
    try {
      await this.#store(topic, batch.map(({ envelope }) => envelope));
      for (const { resolve } of batch) resolve();
    } catch (error) {
      // One bad record must not fail its neighbours.
      const ofOne = hasCode(error, /TOO_LARGE|CORRUPT|RECORD|PARTITIONER/);
      for (const waiting of batch) {
        if (ofOne && batch.length > 1) await this.#settle(topic, [waiting]);
        else waiting.reject(error);
      }
    }
  }

  async #store(topic: string, envelopes: Envelope[]): Promise<void> {
    const producer = this.connect();
    const sent = producer.then((ready) =>
      store(thorough(ready), topic, ...envelopes)
    );
    this.#sending.add(sent);
    try {
      await sent;
    } catch (error) {
      // A producer that has seen a broker or a topic vanish may never recover.
      if (this.#producer === producer) this.disconnect();
      throw error;
    } finally {
      this.#sending.delete(sent);
    }
  }
}

/**
 * When kafkajs retries a send, it leaves out each broker that has answered. If
 * a partition has moved to one of those, its records are dropped, and the send
 * resolves. So we send again whatever Kafka's answer doesn't name.
 */
function thorough(
  producer: Pick<Producer, "send">,
): Pick<Producer, "send"> {
  return {
    async send(record) {
      const stored: RecordMetadata[] = [];
      for (let { messages } = record; messages.length > 0;) {
        const answer = await producer.send({ ...record, messages });
        const done = new Set(answer.map((each) => each?.partition));
        const left = messages.filter(({ partition }) => !done.has(partition!));
        if (left.length === messages.length) {
          throw new Error("Kafka confirmed none of its partitions");
        }
        stored.push(...answer);
        messages = left;
      }
      return stored;
    },
  };
}

/**
 * Writes its choice on each record, so that a retry keeps it. It refuses a
 * missing partition, whose records kafkajs would skip.
 */
export function checkedPartitioner(
  create: ICustomPartitioner,
): ICustomPartitioner {
  return () => {
    const choose = create();
    return (asked) => {
      const { message, partitionMetadata: all } = asked;
      const chosen = message.partition ??= Number(choose(asked));
      if (all.some(({ partitionId }) => partitionId === chosen)) return chosen;
      const text = "the partitioner chose a partition that the topic lacks";
      throw Object.assign(new Error(text), { type: "PARTITIONER" });
    };
  };
}
