// SPDX-License-Identifier: MIT

// The kafkajs clients: a producer that lasts, and the others on demand.

import kafkajs from "kafkajs";
import type {
  Admin,
  Cluster,
  Consumer,
  ConsumerConfig,
  Kafka,
  KafkaConfig,
  PartitionAssigner,
  ProducerConfig,
} from "kafkajs";
import consoleLog from "kafkajs/src/loggers/console.js";
import type { Envelope, Log } from "../pump.ts";
import { checkOptions, wrong } from "../transport/options.ts";
import {
  type Broker,
  noop,
  reach,
  type Session,
  within,
} from "../transport/session.ts";
import { errorText } from "../report.ts";
import {
  CLIENT,
  CONSUMER,
  explain,
  hasCode,
  incurable,
  NO_GROUP,
  overhear,
  PRODUCER,
  tie,
} from "./client.ts";
import "./codecs.ts";
import { BatchingProducer, checkedPartitioner } from "./producer.ts";
import { provision } from "./provision.ts";
import { useAdmin } from "./topics.ts";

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

export class Connection implements Broker {
  readonly name: string;
  readonly incurable: Broker["incurable"] = incurable;
  readonly #options: KafkaOptions;
  readonly #declared = new Map<string, Promise<void>>();
  readonly #producer: BatchingProducer;
  #closed = false;

  private constructor(options: KafkaOptions) {
    checkOptions("connect", options, OPTIONS);
    const { brokers, producer } = options;
    if (!Array.isArray(brokers) && typeof brokers !== "function") {
      throw wrong("brokers", 'a list, as in ["localhost:9092"]', brokers);
    }
    this.name = Array.isArray(brokers) ? `Kafka at ${brokers}` : "Kafka";
    this.#options = options;
    const createPartitioner = checkedPartitioner(
      producer?.createPartitioner ?? PRODUCER.createPartitioner!,
    );
    this.#producer = new BatchingProducer(() =>
      this.#client().producer({ ...PRODUCER, ...producer, createPartitioner })
    );
  }

  static async open(options: KafkaOptions): Promise<Connection> {
    const kafka = new Connection(options);
    const connecting = kafka.#producer.connect()
      .catch((error) => Promise.reject(explain(error)));
    await reach(kafka, connecting).catch((error) => {
      kafka.close();
      throw error;
    });
    return kafka;
  }

  admin = <T>(task: (admin: Admin) => Promise<T>): Promise<T> =>
    useAdmin(this.#client(), task);

  /**
   * Creates what is missing of a source topic and the topics for its copies.
   */
  async declare(source: string, copies: string[]): Promise<void> {
    await this.admin((admin) => provision(admin, source, copies));
    for (const topic of copies) this.#declared.set(topic, Promise.resolve());
  }

  /** `source` is the topic itself, unless this is a copy from another. */
  async produce(
    topic: string,
    envelope: Envelope,
    source: string,
  ): Promise<void> {
    for (let tries = 1;; tries++) {
      this.checkOpen();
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

  /**
   * Connected, and tied to the session. `cluster` is its view of the brokers.
   */
  async consumer(
    groupId: string,
    session: Session,
    log: Log,
  ): Promise<{ consumer: Consumer; cluster: Cluster }> {
    const { consumer: given = {} } = this.#options;
    const { sessionTimeout = CONSUMER.sessionTimeout } = given;
    const { partitionAssigners = [kafkajs.PartitionAssigners.roundRobin] } =
      given;
    let cluster: Cluster;
    const noting = (create: PartitionAssigner): PartitionAssigner => (from) => {
      cluster = from.cluster;
      return create(from);
    };
    const logging = bothLogs(overhear(session, log), this.#options);
    const consumer = this.#client(logging).consumer({
      ...CONSUMER,
      heartbeatInterval: Math.min(1000, sessionTimeout / 4),
      maxWaitTimeInMs: 250,
      // Small fetches are garbage sooner. A larger batch still comes, alone.
      maxBytes: 262_144,
      ...given,
      groupId,
      partitionAssigners: partitionAssigners.map(noting),
      retry: { ...given.retry, ...CONSUMER.retry },
    });
    tie(consumer, session);
    await consumer.connect();
    return { consumer, cluster: cluster! };
  }

  checkOpen(): void {
    if (this.#closed) {
      throw new Error(`the connection to ${this.name} is closed`);
    }
  }

  async close(): Promise<void> {
    this.#closed = true;
    await within(500, this.#producer.disconnect()).catch(noop);
  }

  /** Never shared, since consumers that share one also share their offsets. */
  #client(more: Partial<KafkaConfig> = {}): Kafka {
    const retry = { ...CLIENT.retry, ...this.#options.retry };
    return new kafkajs.Kafka({ ...CLIENT, ...this.#options, ...more, retry });
  }
}

/** We need kafkajs's log, and the user may have asked for it too. */
function bothLogs(
  ours: Partial<KafkaConfig>,
  theirs: KafkaOptions,
): Partial<KafkaConfig> {
  const { logLevel = 0, logCreator = consoleLog } = theirs;
  return {
    logLevel: Math.max(logLevel, ours.logLevel!),
    logCreator(level) {
      const [listen, write] = [ours.logCreator!(level), logCreator(logLevel)];
      return (entry) => {
        listen(entry);
        if (entry.level <= logLevel) write(entry);
      };
    },
  };
}

/** Kafka's refusal of a group doesn't say which, so this does. */
export function asGroup({ name }: Broker, group: string): Broker {
  return {
    name,
    incurable: (error) =>
      error === NO_GROUP || hasCode(error, /GROUP_AUTHORIZATION/)
        ? `${NO_GROUP} ${group}`
        : incurable(error),
  };
}
