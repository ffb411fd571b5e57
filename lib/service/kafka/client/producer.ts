// SPDX-License-Identifier: MIT

// A producer that lasts. Kafka answers one request at a time on a connection,
// so the records that come while it is busy go together in the next.

import type { Producer, ProducerConfig } from "kafkajs";
import { hasCode } from "../../../kafka.ts";
import type { Envelope } from "../../envelope.ts";
import { causes } from "../../report.ts";
import { noop } from "../../transport/session.ts";
import type { Client } from "./client.ts";
import { explain } from "./errors.ts";
import type { Batch, Idempotence } from "./idempotence.ts";
import { toRecord } from "./record.ts";
import { checkedPartitioner, PartitionerError, store } from "./store.ts";

interface Waiting {
  envelope: Envelope;
  resolve(): void;
  reject(error: unknown): void;
}

interface Link {
  client: Client;
  producer: Producer;
  idempotence: Idempotence;
  connected: Promise<void>;
  sending: Set<Promise<unknown>>;
}

const BATCH_RECORDS = 500;
const BATCH_BYTES = 250_000;

export class BatchingProducer {
  readonly #newClient: () => Client;
  readonly #config: ProducerConfig;
  readonly #waiting = new Map<string, Waiting[]>();
  #link?: Link;

  constructor(newClient: () => Client, given: ProducerConfig = {}) {
    this.#newClient = newClient;
    const createPartitioner = checkedPartitioner(given.createPartitioner);
    this.#config = { ...given, createPartitioner };
  }

  connect(): Promise<void> {
    return this.#linked().connected;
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
    const link = this.#link;
    this.#link = undefined;
    if (!link) return;
    await Promise.allSettled(link.sending);
    await link.client.closeAfter(link.producer.disconnect());
  }

  #linked(): Link {
    if (this.#link) return this.#link;
    const client = this.#newClient();
    const [producer, idempotence] = client.createProducer(this.#config);
    const connected = producer.connect();
    const sending = new Set<Promise<unknown>>();
    return this.#link = { client, producer, idempotence, connected, sending };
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
      const oneByOne = batch.length > 1 && blamesOneRecord(error);
      for (const waiting of batch) {
        if (oneByOne) await this.#settle(topic, [waiting]);
        else waiting.reject(error);
      }
    }
  }

  async #store(topic: string, envelopes: Envelope[]): Promise<void> {
    const batch = { messages: envelopes.map(toRecord) };
    try {
      await this.#write(topic, batch);
    } catch (error) {
      // This topic, or another that the producer knew, has no leader.
      if (!hasCode(error, /LEADER_NOT/)) throw error;
      await this.#write(topic, batch);
    }
  }

  async #write(topic: string, batch: Batch): Promise<void> {
    const link = this.#linked();
    const write = (): Promise<void> =>
      store(link.producer, topic, batch.messages);
    const sent = link.connected.then(() =>
      link.idempotence.run(topic, batch, write)
    );
    link.sending.add(sent);
    try {
      await sent;
    } catch (error) {
      // A producer that has seen a broker or a topic vanish may never recover.
      if (this.#link === link) this.disconnect().catch(noop);
      throw explain(error);
    } finally {
      link.sending.delete(sent);
    }
  }
}

function blamesOneRecord(error: unknown): boolean {
  return hasCode(error, /TOO_LARGE|CORRUPT|RECORD/) ||
    causes(error).some((cause) => cause instanceof PartitionerError);
}
