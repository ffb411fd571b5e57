// SPDX-License-Identifier: MIT

// Brokers of a test's own, which it may kill, and give policies and users.

import { rmSync } from "node:fs";
import { join } from "node:path";
import { serves } from "../brokers/clients.ts";
import { discard, signalBroker, start, stop } from "../brokers/instance.ts";
import type { Broker, Instance } from "../brokers/kinds.ts";
import { freePort } from "../brokers/ports.ts";
import type { Options } from "./connect.ts";

export class OwnBroker implements AsyncDisposable {
  readonly instance: Instance;
  readonly where: string;
  readonly address: Options;

  constructor(broker: Broker) {
    const [port, secondPort] = [freePort(), freePort()];
    this.instance = {
      broker,
      folder: Deno.makeTempDirSync(),
      port,
      secondPort,
    };
    this.where = `127.0.0.1:${port}`;
    this.address = broker === "kafka"
      ? { brokers: [this.where], consumer: { sessionTimeout: 2000 } }
      : { url: `amqp://guest:guest@${this.where}` };
  }

  start(): Promise<void> {
    return start(this.instance, () => serves(this.instance.broker, this.where));
  }

  async kill(): Promise<void> {
    await stop(this.instance.folder, "SIGKILL");
  }

  /** It answers nothing, and closes nothing, until the result is disposed of. */
  hang(): Disposable {
    const { folder } = this.instance;
    signalBroker(folder, "SIGSTOP");
    return { [Symbol.dispose]: () => signalBroker(folder, "SIGCONT") };
  }

  /** Stops it in good order, and wipes its disk if asked. */
  async stop({ wipe = false } = {}): Promise<void> {
    await stop(this.instance.folder);
    if (wipe) rmSync(join(this.instance.folder, "data"), { recursive: true });
  }

  /**
   * Calls RabbitMQ's management API, which may start a little after RabbitMQ.
   */
  async manage(path: string, body: object): Promise<void> {
    const url = `http://127.0.0.1:${this.instance.secondPort}/api/${path}`;
    const headers = {
      authorization: `Basic ${btoa("guest:guest")}`,
      "content-type": "application/json",
    };
    const response = await fetch(url, {
      method: "PUT",
      headers,
      body: JSON.stringify(body),
    });
    const said = await response.text();
    if (!response.ok) throw new Error(`${path}: ${response.status} ${said}`);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return discard(this.instance.folder);
  }
}

export interface Nodes extends AsyncDisposable {
  /** Node 1 comes first. */
  nodes: OwnBroker[];
}

export interface Cluster extends Nodes {
  /** For a user who may do anything. */
  address: Options;
  /** For a user who may do only what an ACL allows: "app1" to "app4". */
  addressFor(username: string): Options;
}

/**
 * Three Kafka nodes with ACLs, whose default replication factor is 1. The first
 * `controllers` of them are controllers too.
 */
export async function startCluster(controllers = 1): Promise<Cluster> {
  const nodes = [1, 2, 3].map(() => new OwnBroker("kafka"));
  const logins = nodes.map(() => `127.0.0.1:${freePort()}`);
  const voters = nodes.slice(0, controllers)
    .map(({ instance }) => `127.0.0.1:${instance.secondPort}`);
  const users = [1, 2, 3, 4].map((n) => `user_app${n}="secret"`).join(" ");
  nodes.forEach(({ instance, where }, i) => {
    const listeners = `PLAINTEXT://${where},LOGIN://${logins[i]}`;
    instance.settings = {
      "node.id": `${i + 1}`,
      "process.roles": voters[i] ? "broker,controller" : "broker",
      "listeners": listeners + (voters[i] ? `,CONTROLLER://${voters[i]}` : ""),
      "advertised.listeners": listeners,
      "controller.quorum.voters": voters.map((at, n) => `${n + 1}@${at}`)
        .join(),
      "listener.security.protocol.map":
        "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,LOGIN:SASL_PLAINTEXT",
      "sasl.enabled.mechanisms": "PLAIN",
      "listener.name.login.plain.sasl.jaas.config":
        `org.apache.kafka.common.security.plain.PlainLoginModule required ${users};`,
      "authorizer.class.name":
        "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
      "super.users": "User:ANONYMOUS",
      "offsets.topic.replication.factor": "3",
      "log.cleaner.dedupe.buffer.size": `${2 ** 22}`,
    };
  });
  return {
    ...await startAll(nodes),
    address: { brokers: nodes.map(({ where }) => where) },
    addressFor: (username) => ({
      brokers: logins,
      sasl: { mechanism: "plain", username, password: "secret" },
    }),
  };
}

/** Three RabbitMQ nodes. The first runs their name server, so spare it. */
export function startRabbitMqCluster(): Promise<Nodes> {
  const names = [1, 2, 3].map((n) => `rabbit${n}@localhost`);
  const [nameServerPort, cookie] = [freePort(), crypto.randomUUID()];
  return startAll(names.map((node) => {
    const broker = new OwnBroker("rabbitmq");
    broker.instance.settings = {};
    broker.instance.member = { node, nodes: names, nameServerPort, cookie };
    return broker;
  }));
}

async function startAll(nodes: OwnBroker[]): Promise<Nodes> {
  const discardAll = async (): Promise<void> => {
    await Promise.all(nodes.map((node) => node[Symbol.asyncDispose]()));
  };
  const started = await Promise.allSettled(nodes.map((node) => node.start()));
  const failed = started.find((result) => result.status === "rejected");
  if (failed) await discardAll().then(() => Promise.reject(failed.reason));
  return { nodes, [Symbol.asyncDispose]: discardAll };
}
