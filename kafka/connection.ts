// SPDX-License-Identifier: MIT

// The kafkajs clients, and the topics that they need.

import kafkajs, {
  type Admin,
  type Consumer,
  type ConsumerConfig,
  type KafkaConfig,
  type Producer,
  type ProducerConfig,
} from "kafkajs";
import { type Envelope, errorText } from "../lib/pump.ts";
import { checkTopic, UnreachableError } from "../lib/transport.ts";
import { within } from "../lib/wait.ts";
import { explain, hasCode, incurable } from "./errors.ts";
import "./idle-fix.ts";
import { toRecord } from "./record.ts";
import { declareTopics } from "./topics.ts";

/** These go straight to kafkajs, over our defaults. */
export interface KafkaOptions extends KafkaConfig {
  producer?: ProducerConfig;
  consumer?: Omit<ConsumerConfig, "groupId">;
}

interface Clients {
  admin: Admin;
  producer: Producer;
  declared: Map<string, Promise<void>>;
}

// Short, because the session above us says what is happening and tries again.
const RETRY = { initialRetryTime: 100, maxRetryTime: 1000, retries: 5 };

export class Connection {
  readonly broker: string;
  readonly #options: KafkaOptions;
  #clients?: Promise<Clients>;

  private constructor(options: KafkaOptions) {
    const { brokers } = options;
    this.broker = Array.isArray(brokers) ? `Kafka at ${brokers}` : "Kafka";
    this.#options = {
      clientId: "pump",
      connectionTimeout: 3000,
      logLevel: kafkajs.logLevel.NOTHING,
      ...options,
      retry: { ...RETRY, ...options.retry },
    };
  }

  static async open(options: KafkaOptions): Promise<Connection> {
    const kafka = new Connection(options);
    try {
      await within(7000, kafka.#use(() => Promise.resolve()));
      return kafka;
    } catch (cause) {
      kafka.close();
      const refusal = incurable(cause);
      if (refusal) throw new Error(`${kafka.broker}: ${refusal}`, { cause });
      const text = `can't reach ${kafka.broker}: ${errorText(cause)}`;
      throw new UnreachableError(text, { cause });
    }
  }

  admin<T>(task: (admin: Admin) => Promise<T>): Promise<T> {
    return this.#use(({ admin }) => task(admin));
  }

  /** Creates what is missing of a source topic and the topics for its copies. */
  declare(source: string, copies: string[]): Promise<void> {
    return this.#use(async ({ admin, declared }) => {
      await declareTopics(admin, source, copies);
      for (const topic of copies) declared.set(topic, Promise.resolve());
    });
  }

  /** Resolves once every in-sync replica has the record. */
  async produce(
    topic: string,
    envelope: Envelope,
    copyOf?: string,
  ): Promise<void> {
    checkTopic(topic);
    const record = { topic, messages: [toRecord(envelope)], acks: -1 };
    await this.#use(async ({ admin, producer, declared }) => {
      if (!declared.has(topic)) {
        const copies = copyOf ? [topic] : [];
        declared.set(topic, declareTopics(admin, copyOf ?? topic, copies));
      }
      await declared.get(topic);
      await producer.send(record).catch((error) => {
        // The original may have fitted only because its sender compressed it.
        if (!copyOf || !hasCode(error, /MESSAGE_TOO_LARGE/)) throw error;
        const compression = kafkajs.CompressionTypes.GZIP;
        return producer.send({ ...record, compression });
      });
    }).catch((cause) => {
      const text = `${this.broker} did not store a record in ${topic}`;
      throw new Error(`${text}: ${errorText(cause)}`, { cause });
    });
  }

  consumer(
    groupId: string,
    maxWaitTimeInMs: number,
  ): { consumer: Consumer; heartbeatInterval: number } {
    const given = this.#options.consumer;
    const { sessionTimeout = 10_000 } = given ?? {};
    const config = {
      sessionTimeout, // How long a killed receiver keeps its partitions.
      heartbeatInterval: Math.min(1000, sessionTimeout / 4),
      rebalanceTimeout: 5 * 60_000, // How long a rebalance waits for a handler.
      maxWaitTimeInMs,
      maxBytesPerPartition: 256 * 1024, // A rewind fetches this much again.
      allowAutoTopicCreation: false,
      ...given,
      groupId,
      retry: {
        ...given?.retry,
        restartOnFailure: () => Promise.resolve(false),
      },
    };
    // Consumers that share a client also share their offsets, so this is new.
    const consumer = new kafkajs.Kafka(this.#options).consumer(config);
    return { consumer, heartbeatInterval: config.heartbeatInterval };
  }

  async close(): Promise<void> {
    const closing = this.#clients?.then(disconnect);
    this.#clients = undefined;
    if (closing) await within(500, closing).catch(() => {});
  }

  // After any failure we start afresh, with new clients that declare their
  // topics again: the broker may have restarted, or a topic may be gone.
  async #use<T>(task: (clients: Clients) => Promise<T>): Promise<T> {
    const clients = this.#clients ??= this.#connect();
    try {
      return await task(await clients);
    } catch (error) {
      if (this.#clients === clients) this.close();
      throw explain(error);
    }
  }

  async #connect(): Promise<Clients> {
    const kafka = new kafkajs.Kafka(this.#options);
    const admin = kafka.admin();
    const producer = kafka.producer({
      allowAutoTopicCreation: false,
      createPartitioner: kafkajs.Partitioners.DefaultPartitioner,
      ...this.#options.producer,
    });
    const clients = { admin, producer, declared: new Map() };
    try {
      await admin.connect();
      await producer.connect();
      return clients;
    } catch (error) {
      disconnect(clients);
      throw error;
    }
  }
}

function disconnect({ admin, producer }: Clients): Promise<unknown> {
  return Promise.allSettled([admin.disconnect(), producer.disconnect()]);
}
