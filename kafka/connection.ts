// SPDX-License-Identifier: MIT

// The kafkajs clients: a producer that lasts, and admins and consumers on
// demand.

import kafkajs, {
  type Admin,
  type Consumer,
  type ConsumerConfig,
  type Kafka,
  type KafkaConfig,
  type LogEntry,
  type Producer,
  type ProducerConfig,
  type ProducerRecord,
} from "kafkajs";
import { type Envelope, errorText } from "../lib/pump.ts";
import { checkTopic, connectError } from "../lib/transport.ts";
import { within } from "../lib/wait.ts";
import { explain, hasCode, incurable } from "./errors.ts";
import "./patches.ts";
import { toRecord } from "./record.ts";
import { declareTopics } from "./topics.ts";

/** These go straight to kafkajs, over our defaults. */
export interface KafkaOptions extends KafkaConfig {
  producer?: ProducerConfig;
  consumer?: Omit<ConsumerConfig, "groupId">;
}

// Short, because the session above us says what is happening and tries again.
const RETRY = { initialRetryTime: 100, maxRetryTime: 1000, retries: 5 };

export class Connection {
  readonly broker: string;
  readonly #options: KafkaOptions;
  readonly #declared = new Map<string, Promise<void>>();
  readonly #sending = new Set<Promise<unknown>>();
  #producer?: Promise<Producer>;

  private constructor(options: KafkaOptions) {
    const { brokers } = options;
    this.broker = Array.isArray(brokers) ? `Kafka at ${brokers}` : "Kafka";
    this.#options = options;
  }

  static async open(options: KafkaOptions): Promise<Connection> {
    const kafka = new Connection(options);
    try {
      await within(7000, kafka.#producer = kafka.#connectProducer());
      return kafka;
    } catch (error) {
      kafka.close();
      throw connectError(kafka.broker, explain(error), incurable(error));
    }
  }

  /**
   * A new one each time: an admin's calls spoil each other's cached metadata.
   */
  async admin<T>(task: (admin: Admin) => Promise<T>): Promise<T> {
    const admin = this.#client().admin();
    try {
      await admin.connect();
      return await task(admin);
    } catch (error) {
      throw explain(error);
    } finally {
      admin.disconnect().catch(() => {});
    }
  }

  /**
   * Creates what is missing of a source topic and the topics for its copies.
   */
  async declare(source: string, copies: string[]): Promise<void> {
    await this.admin((admin) => declareTopics(admin, source, copies));
    for (const topic of copies) this.#declared.set(topic, Promise.resolve());
  }

  /** Resolves once every in-sync replica has the record. */
  async produce(
    topic: string,
    envelope: Envelope,
    copyOf?: string,
  ): Promise<void> {
    checkTopic(topic);
    const record = { topic, messages: [toRecord(envelope)], acks: -1 };
    try {
      if (!this.#declared.has(topic)) {
        const copies = copyOf ? [topic] : [];
        this.#declared.set(topic, this.declare(copyOf ?? topic, copies));
      }
      await this.#declared.get(topic);
      await this.#send(record).catch((error) => {
        // The original may have fitted only because its sender compressed it.
        if (!copyOf || !hasCode(error, /MESSAGE_TOO_LARGE/)) throw error;
        const compression = kafkajs.CompressionTypes.GZIP;
        return this.#send({ ...record, compression });
      });
    } catch (cause) {
      this.#declared.delete(topic); // It may have been deleted.
      const text = `${this.broker} did not store a record in ${topic}`;
      throw new Error(`${text}: ${errorText(explain(cause))}`, { cause });
    }
  }

  consumer(
    groupId: string,
    maxWaitTimeInMs: number,
    onConnectionError: (error: Error) => void,
  ): { consumer: Consumer; heartbeatInterval: number } {
    const given = this.#options.consumer;
    const { sessionTimeout = 10_000 } = given ?? {};
    const config = {
      sessionTimeout, // How long a killed receiver keeps its partitions.
      heartbeatInterval: Math.min(1000, sessionTimeout / 4),
      rebalanceTimeout: 5 * 60_000, // How long a rebalance waits for a handler.
      maxWaitTimeInMs,
      allowAutoTopicCreation: false,
      ...given,
      groupId,
      retry: {
        ...given?.retry,
        restartOnFailure: () => Promise.resolve(false),
      },
    };
    // kafkajs has no event for a failed connection: it only logs one.
    const logging = this.#options.logLevel || this.#options.logCreator ? {} : {
      logLevel: kafkajs.logLevel.ERROR,
      logCreator: () => ({ log: { message } }: LogEntry) => {
        if (!/^Connection (error|timeout)/.test(message)) return;
        onConnectionError(new Error(message.replace(/: $/, "")));
      },
    };
    const consumer = this.#client(logging).consumer(config);
    return { consumer, heartbeatInterval: config.heartbeatInterval };
  }

  /** Lets the producer finish what it is sending, and then disconnects it. */
  async close(): Promise<void> {
    const producer = this.#producer;
    this.#producer = undefined;
    const closing = Promise.allSettled([producer, ...this.#sending])
      .then(async () => (await producer)?.disconnect());
    await within(500, closing).catch(() => {});
  }

  async #send(record: ProducerRecord): Promise<void> {
    const producer = this.#producer ??= this.#connectProducer();
    const sent = producer.then((connected) => connected.send(record));
    this.#sending.add(sent);
    try {
      // kafkajs skips a record that has nowhere to go, and calls that success.
      if ((await sent).length === 0) {
        throw new Error(
          "the partitioner chose a partition that the topic lacks",
        );
      }
    } catch (error) {
      // A producer that has seen a broker or a topic vanish may never recover.
      if (this.#producer === producer) this.close();
      throw error;
    } finally {
      this.#sending.delete(sent);
    }
  }

  async #connectProducer(): Promise<Producer> {
    const producer = this.#client().producer({
      allowAutoTopicCreation: false,
      createPartitioner: kafkajs.Partitioners.DefaultPartitioner,
      ...this.#options.producer,
    });
    try {
      await producer.connect();
      return producer;
    } catch (error) {
      producer.disconnect().catch(() => {});
      throw error;
    }
  }

  /** Never shared, since consumers that share one also share their offsets. */
  #client(more: Partial<KafkaConfig> = {}): Kafka {
    return new kafkajs.Kafka({
      clientId: "pump",
      connectionTimeout: 3000,
      logLevel: kafkajs.logLevel.NOTHING,
      ...this.#options,
      ...more,
      retry: { ...RETRY, ...this.#options.retry },
    });
  }
}
