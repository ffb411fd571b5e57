// SPDX-License-Identifier: MIT

// The kafkajs clients: a producer that lasts, and the others on demand.

import type { Admin, Cluster, ConsumerConfig, KafkaConfig } from "kafkajs";
import { hasCode } from "../../../kafka.ts";
import type { Envelope } from "../../envelope.ts";
import { errorText, type Log } from "../../report.ts";
import {
  type Broker,
  noop,
  reach,
  type Session,
  unlessStalled,
  within,
} from "../../transport/session.ts";
import { Brokers } from "./brokers.ts";
import { Client } from "./client.ts";
import { incurable, throwExplained } from "./errors.ts";
import { makeFirstContact } from "./first-contact.ts";
import {
  checkKafkaOptions,
  consumerConfig,
  type KafkaOptions,
} from "./options.ts";
import { BatchingProducer } from "./producer.ts";
import { provision } from "./provision.ts";

/** How long `close` waits for the sends that are under way. */
const LAST_SENDS_MS = 1000;

export class Connection implements Broker {
  readonly name: string;
  readonly incurable: Broker["incurable"] = incurable;
  readonly #options: KafkaOptions;
  readonly #brokers: Brokers;
  readonly #clients = new Set<Client>();
  readonly #declared = new Map<string, Promise<void>>();
  readonly #producer: BatchingProducer;
  /** The sends under way, and how to reject each. */
  readonly #sending = new Map<Promise<void>, (error: Error) => void>();
  #closed = false;

  private constructor(options: KafkaOptions) {
    checkKafkaOptions(options);
    this.#brokers = new Brokers(options);
    const { given } = this.#brokers;
    this.name = given.length > 0 ? `Kafka at ${given}` : "Kafka";
    this.#options = options;
    this.#producer = new BatchingProducer(
      () => this.client(),
      options.producer,
    );
  }

  static async open(options: KafkaOptions): Promise<Connection> {
    const kafka = new Connection(options);
    try {
      const contact = makeFirstContact(options, (more) => kafka.client(more));
      const ready = contact.then(() => kafka.#producer.connect());
      const addresses = Math.max(kafka.#brokers.given.length, 1);
      await reach(kafka, addresses, ready.catch(throwExplained));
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
    const config = { ...this.#options, ...changed };
    const client: Client = new Client(config, this.#brokers, forget);
    this.#clients.add(client);
    return client;
  }

  consumerConfig(groupId: string): ConsumerConfig {
    return consumerConfig(this.#options, groupId);
  }

  /** A new one each time: an admin's calls spoil each other's metadata. */
  async admin<T>(task: (admin: Admin) => Promise<T>): Promise<T> {
    const client = this.client();
    const admin = client.kafka.admin();
    return await admin.connect().then(() => task(admin))
      .catch(throwExplained)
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

  /**
   * Creates what is missing of a source and of the topics for its copies. A
   * `log` is told if the source was missing, since its name may be mistyped.
   */
  async declare(source: string, copies: string[], log?: Log): Promise<void> {
    await this.admin((admin) => provision(admin, source, copies, log));
    for (const topic of copies) {
      if (!this.#declared.has(topic)) {
        this.#declared.set(topic, Promise.resolve());
      }
    }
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
    this.#brokers.close();
  }

  async #produce(
    topic: string,
    envelope: Envelope,
    source: string,
  ): Promise<void> {
    for (let tries = 1;; tries++) {
      let curable = /UNKNOWN_TOPIC|LEADER_NOT/;
      let declared: Promise<void> | undefined;
      try {
        if (!this.#declared.has(topic)) {
          const copies = topic === source ? [] : [topic];
          this.#declared.set(topic, this.declare(source, copies));
        }
        declared = this.#declared.get(topic);
        await declared;
        // A new try has new numbers, and a leaderless topic may have the record.
        curable = /UNKNOWN_TOPIC/;
        return await this.#producer.send(topic, envelope);
      } catch (cause) {
        // Of many sends that fail together, only the first declares it again.
        if (this.#declared.get(topic) === declared) {
          this.#declared.delete(topic);
        }
        // This topic, or another that the producer knew, may be gone.
        if (tries === 1 && hasCode(cause, curable)) continue;
        const text = `${this.name} did not store a record in ${topic}`;
        throw new Error(`${text}: ${errorText(cause)}`, { cause });
      }
    }
  }

  #closedError(): Error {
    return new Error(`the connection to ${this.name} is closed`);
  }
}
