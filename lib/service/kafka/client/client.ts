// SPDX-License-Identifier: MIT

// One kafkajs client of our own. What we change in kafkajs is changed on this
// client's objects, so that an application's own clients are left alone.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import kafkajs from "kafkajs";
import type { Cluster, Kafka, KafkaConfig } from "kafkajs";
import type { Producer, ProducerConfig } from "kafkajs";
import createProducer from "kafkajs/src/producer/index.js";
import { hasCode } from "../../../kafka.ts";
import { noop, type Session, within } from "../../transport/session.ts";
import { type Brokers, CONNECTION_TIMEOUT } from "./brokers.ts";
import { explain, LastingError } from "./errors.ts";
import { askBrokersInTurn, failOver } from "./failover.ts";
import { Idempotence } from "./idempotence.ts";
import { type Call, corrected } from "./requests.ts";
import { Sockets } from "./sockets.ts";

const DEFAULTS = {
  clientId: "pump",
  connectionTimeout: CONNECTION_TIMEOUT,
  logLevel: 0,
};

// Short, because the session above us says what is happening and tries again.
const RETRY = { initialRetryTime: 100, maxRetryTime: 1000, retries: 5 };

export interface ClusterOptions {
  metadataMaxAge?: number;
  allowAutoTopicCreation?: boolean;
  maxInFlightRequests?: number;
  /** 1 hides open and aborted transactions, and 0 doesn't. */
  isolationLevel?: number;
}

export class Client {
  readonly kafka: Kafka;
  readonly retry: KafkaConfig["retry"];
  readonly sockets: Sockets;
  /** A view of the brokers, on which producers and consumers are built. */
  readonly createCluster: (options: ClusterOptions) => Cluster;
  readonly #brokers: Brokers;
  readonly #onClose: () => void;
  #state: "open" | "closing" | "closed" = "open";
  #onFailure: (error: any) => void = noop;

  constructor(config: KafkaConfig, brokers: Brokers, onClose: () => void) {
    this.#brokers = brokers;
    this.#onClose = onClose;
    this.retry = { ...RETRY, ...config.retry };
    this.sockets = new Sockets(config.socketFactory);
    const kafka: any = this.kafka = new kafkajs.Kafka({
      ...DEFAULTS,
      ...config,
      brokers: brokers.nextSeed,
      retry: this.retry,
      socketFactory: this.sockets.factory,
    });
    const key = Object.getOwnPropertySymbols(kafka)
      .find(({ description }) => description?.endsWith(":createCluster"))!;
    const create = kafka[key];
    this.createCluster = kafka[key] = (options: ClusterOptions) =>
      this.#adaptCluster(create(options));
  }

  /**
   * Not `kafka.producer`, which OpenTelemetry patches. It would overwrite the
   * trace of each record with that of whoever began the batch.
   */
  createProducer(config: ProducerConfig): [Producer, Idempotence] {
    const { allowAutoTopicCreation = false, metadataMaxAge = 300_000 } = config;
    const options = { ...config, allowAutoTopicCreation, metadataMaxAge };
    const cluster = this.createCluster(options);
    const producer = createProducer({
      ...config,
      idempotent: false, // We number the batches ourselves.
      cluster,
      logger: this.kafka.logger(),
      retry: { ...this.retry, ...config.retry },
    });
    const { idempotent } = config;
    return [producer, new Idempotence(cluster, this.sockets, idempotent)];
  }

  /**
   * Ends the session on trouble that kafkajs would hide, or retry in silence.
   * Until `settledIn`, it may be trying one broker after another.
   */
  endSessionOnTrouble(session: Session, settledIn: () => boolean): void {
    this.#onFailure = (error) => {
      if (error.name === "KafkaJSRequestTimeoutError") {
        session.lose(new Error("it has stopped answering", { cause: error }));
      } else if (hasCode(error, /GROUP_AUTHORIZATION/)) {
        session.lose(explain(error));
      } else if (settledIn() && error.name === "KafkaJSConnectionError") {
        session.lose(explain(error));
      } else if (settledIn() && hasCode(error, /UNKNOWN_TOPIC/)) {
        session.lose(new Error("a topic was deleted or moved"));
      }
    };
  }

  /** From now on it uses only the sockets that it has. */
  beginClosing(): void {
    if (this.#state === "open") this.#state = "closing";
  }

  /** Gives the goodbye some time, and then closes whatever is still open. */
  async closeAfter(goodbye: Promise<unknown>): Promise<void> {
    await within(2500, goodbye).catch(noop);
    this.close();
  }

  close(): void {
    if (this.#state === "closed") return;
    this.#state = "closed";
    this.#onFailure = noop;
    this.sockets.destroy(new Error("the connection is closed"));
    this.#onClose();
  }

  #adaptCluster(cluster: any): Cluster {
    askBrokersInTurn(cluster.brokerPool, this.#brokers);
    const builder = cluster.connectionPoolBuilder;
    const { build } = builder;
    builder.build = async (address: unknown) => {
      const pool = await build(address);
      pool.map((connection: unknown) => this.#adaptConnection(connection));
      return pool;
    };
    return cluster;
  }

  #adaptConnection(connection: any): void {
    const { connect, send, rejectRequests, logError } = connection;
    // Closing fails every socket, which is nothing for kafkajs to log.
    connection.logError = (...entry: unknown[]) => {
      if (this.#state !== "closed") logError(...entry);
    };
    connection.send = (call: Call) =>
      send.call(connection, corrected(call)).catch((error: unknown) => {
        this.#onFailure(error);
        throw error;
      });
    // It calls this whenever a socket fails, even one that was idle.
    connection.rejectRequests = (error: unknown) => {
      this.#onFailure(error);
      rejectRequests.call(connection, error);
    };
    connection.connect = async () => {
      if (this.#state !== "open") {
        throw new LastingError("the connection is closed");
      }
      if (this.sockets.metTls) {
        throw new LastingError("it wants TLS: give the ssl option");
      }
      return await connect.call(connection);
    };
    failOver(connection, this.#brokers, () => this.#state !== "open");
  }
}
