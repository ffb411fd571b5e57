// SPDX-License-Identifier: MIT

// The kafkajs clients: a producer that lasts, and the others on demand.

import type {
  Admin,
  Cluster,
  ConsumerConfig,
  KafkaConfig,
  ProducerConfig,
} from "kafkajs";
import { hasCode } from "../../../kafka.ts";
import type { Envelope } from "../../pump.ts";
import { errorText } from "../../report.ts";
import { checkOptions, wrong } from "../../transport/options.ts";
import {
  type Broker,
  noop,
  reach,
  type Session,
  unlessStalled,
  within,
} from "../../transport/session.ts";
import { Client } from "./client.ts";
import { incurable, throwExplained } from "./errors.ts";
import { makeFirstContact } from "./first-contact.ts";
import { BatchingProducer } from "./producer.ts";
import { provision } from "./provision.ts";

/** These go straight to kafkajs, over our defaults. */
export interface KafkaOptions extends KafkaConfig {
  producer?: ProducerConfig;
  consumer?: Omit<ConsumerConfig, "groupId">;
}

const OPTIONS = [
  ...["brokers", "ssl", "sasl", "clientId", "producer", "consumer", "retry"],
  ...["connectionTimeout", "authenticationTimeout", "requestTimeout"],
  ...["reauthenticationThreshold", "enforceRequestTimeout", "socketFactory"],
  ...["logLevel", "logCreator"],
];

const CONSUMER = {
  allowAutoTopicCreation: false,
  sessionTimeout: 10_000, // How long a killed receiver keeps its partitions.
  rebalanceTimeout: 300_000, // How long a rebalance may wait for a member.
  metadataMaxAge: 10_000, // How soon we notice a new partition.
  maxWaitTimeInMs: 250, // A paused partition resumes with the next fetch.
  minBytes: 1,
  // Small fetches are garbage sooner. A larger batch still comes, alone.
  maxBytes: 262_144,
  maxBytesPerPartition: 2 ** 20,
};

/** How long `close` waits for the sends that are under way. */
const LAST_SENDS_MS = 1000;

export class Connection implements Broker {
  readonly name: string;
  readonly incurable: Broker["incurable"] = incurable;
  readonly #options: KafkaOptions;
  readonly #clients = new Set<Client>();
  readonly #declared = new Map<string, Promise<void>>();
  readonly #producer: BatchingProducer;
  /** The sends under way, and how to reject each. */
  readonly #sending = new Map<Promise<void>, (error: Error) => void>();
  #closed = false;

  private constructor(options: KafkaOptions) {
    checkOptions("connect", options, OPTIONS);
    const { brokers, producer } = options;
    if (!Array.isArray(brokers) && typeof brokers !== "function") {
      throw wrong("brokers", 'a list, as in ["localhost:9092"]', brokers);
    }
    this.name = Array.isArray(brokers) ? `Kafka at ${brokers}` : "Kafka";
    this.#options = options;
    this.#producer = new BatchingProducer(() => this.client(), producer);
  }

  static async open(options: KafkaOptions): Promise<Connection> {
    const kafka = new Connection(options);
    try {
      const contact = makeFirstContact(options, (more) => kafka.client(more));
      const ready = contact.then(() => kafka.#producer.connect());
      await reach(kafka, ready.catch(throwExplained));
      return kafka;
    } catch (error) {
      await kafka.close();
      throw error;
    }
  }

  /** Never shared, since consumers that share one also share their offsets. */
  client(changed: Partial<KafkaConfig> = {}): Client {
    if (this.#closed) throw this.#closedError();
    const forget = (): unknown => this.#clients.delete(client);
    const client: Client = new Client({ ...this.#options, ...changed }, forget);
    this.#clients.add(client);
    return client;
  }

  consumerConfig(groupId: string): ConsumerConfig {
    const given = Object.entries(this.#options.consumer ?? {})
      .filter(([, value]) => value !== undefined);
    const config = { ...CONSUMER, ...Object.fromEntries(given), groupId };
    const heartbeatInterval = Math.min(1000, config.sessionTimeout / 4);
    return { heartbeatInterval, ...config };
  }

  /** A new one each time: an admin's calls spoil each other's metadata. */
  async admin<T>(task: (admin: Admin) => Promise<T>): Promise<T> {
    const client = this.client();
    const admin = client.kafka.admin();
    return await admin.connect().then(() => task(admin))
      .catch((error) => throwExplained(client.unmask(error)))
      .finally(() => void client.closeAfter(admin.disconnect()));
  }

  /**
   * For reading with no group. A session that is given hears of trouble, and
   * its end cuts the task off. An `isolationLevel` of 0 sees open transactions.
   */
  async reading<T>(
    task: (cluster: Cluster) => Promise<T>,
    session?: Session,
    { isolationLevel = 1 } = {},
  ): Promise<T> {
    const client = this.client();
    if (session) client.endSessionOnTrouble(session, () => false);
    const cluster = client.createCluster({
      allowAutoTopicCreation: false,
      metadataMaxAge: this.consumerConfig("").metadataMaxAge,
      isolationLevel,
    });
    const running = cluster.connect().then(() => task(cluster));
    return await (session ? unlessStalled(running, session.signal) : running)
      .catch(throwExplained)
      .finally(() => void client.closeAfter(cluster.disconnect()));
  }

  /** Creates what is missing of a source and of the topics for its copies. */
  async declare(source: string, copies: string[]): Promise<void> {
    await this.admin((admin) => provision(admin, source, copies));
    for (const topic of copies) this.#declared.set(topic, Promise.resolve());
  }

  /** `before` has an offset for each partition that is to lose its start. */
  async deleteRecords(
    topic: string,
    before: Map<number, number>,
  ): Promise<void> {
    if (before.size === 0) return;
    const partitions = [...before]
      .map(([partition, offset]) => ({ partition, offset: `${offset}` }));
    await this.admin(async (admin) => {
      await admin.fetchTopicOffsets(topic); // The next call relies on it.
      await admin.deleteTopicRecords({ topic, partitions });
    });
  }

  /** `source` is the topic itself, unless this is a copy from another. */
  produce(topic: string, envelope: Envelope, source: string): Promise<void> {
    if (this.#closed) return Promise.reject(this.#closedError());
    return new Promise((resolve, reject) => {
      const sent: Promise<void> = this.#produce(topic, envelope, source)
        .then(resolve, reject)
        .then(() => void this.#sending.delete(sent));
      this.#sending.set(sent, reject);
    });
  }

  async close(): Promise<void> {
    this.#closed = true;
    for (const client of this.#clients) client.beginClosing();
    await within(LAST_SENDS_MS, Promise.all(this.#sending.keys())).catch(noop);
    const unsure = `${this.#closedError().message}, and a send was unconfirmed`;
    for (const reject of this.#sending.values()) reject(new Error(unsure));
    await within(100, this.#producer.disconnect()).catch(noop);
    for (const client of this.#clients) client.close();
  }

  async #produce(
    topic: string,
    envelope: Envelope,
    source: string,
  ): Promise<void> {
    for (let tries = 1;; tries++) {
      try {
        if (!this.#declared.has(topic)) {
          const copies = topic === source ? [] : [topic];
          this.#declared.set(topic, this.declare(source, copies));
        }
        await this.#declared.get(topic);
        return await this.#producer.send(topic, envelope);
      } catch (cause) {
        this.#declared.delete(topic);
        // This topic, or another that the producer knew, is gone or leaderless.
        if (tries === 1 && hasCode(cause, /UNKNOWN_TOPIC|LEADER_NOT/)) continue;
        const text = `${this.name} did not store a record in ${topic}`;
        throw new Error(`${text}: ${errorText(cause)}`, { cause });
      }
    }
  }

  #closedError(): Error {
    return new Error(`the connection to ${this.name} is closed`);
  }
}
