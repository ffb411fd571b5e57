// SPDX-License-Identifier: MIT

// How long a service is held up when one node of three is killed, or hangs.
// Each round has a new cluster, on which we and the peer meet the same fault.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Connection } from "../../../lib/service/kafka/client/connection.ts";
import { sleep } from "../../../lib/service/transport/session.ts";
import type { Broker } from "../../brokers/kinds.ts";
import { Script } from "../../demo/script.ts";
import { connectTo } from "../../harness/connect.ts";
import { bytes } from "../../harness/fakes.ts";
import {
  type OwnBroker,
  startCluster,
  startRabbitMqCluster,
} from "../../harness/own-brokers.ts";
import type { Figure } from "./figures.ts";

type Fault = "killed" | "hung";

/** Who has which part in a round. */
interface Cast {
  victim: OwnBroker;
  /** The clients' first address. */
  first: OwnBroker;
  /** Where the queues are declared, which on RabbitMQ makes it their leader. */
  home: OwnBroker;
}
type Role = (nodes: OwnBroker[]) => Cast | Promise<Cast>;

const SENDING_MS = 5000;
const CAP_SECONDS = 120;
const PEERS = { kafka: "kafkajs", rabbitmq: "rascal" };

const inEveryPart = (victim: OwnBroker): Cast => ({
  victim,
  first: victim,
  home: victim,
});

const ROLES: Record<Broker, Record<string, Role>> = {
  // Each Kafka node leads a third of the partitions besides.
  kafka: {
    coordinator: async (nodes) => inEveryPart(await coordinatorOf(nodes)),
    controller: (nodes) => inEveryPart(controllerOf(nodes)),
    async neither(nodes) {
      const busy = [await coordinatorOf(nodes), controllerOf(nodes)];
      return inEveryPart(nodes.find((node) => !busy.includes(node))!);
    },
  },
  // The first node runs the name server, so it is spared.
  rabbitmq: {
    "our node": ([home, victim]) => ({ victim, first: victim, home }),
    "the leader": ([first, victim]) => ({ victim, first, home: victim }),
    "both": ([, victim]) => inEveryPart(victim),
  },
};

export async function recovery(
  broker: Broker,
  least: Record<Fault, number>,
): Promise<Figure[]> {
  const figures: Figure[] = [];
  for (const fault of ["killed", "hung"] as const) {
    const [rounds, notes] = [[] as number[][], [] as string[]];
    for (const [name, role] of Object.entries(ROLES[broker])) {
      const seconds = await round(broker, fault, role);
      rounds.push(seconds);
      notes.push(`${name} ${seconds.map(inWords).join(" beside ")}`);
    }
    const [ours, theirs] = [0, 1].map((side) =>
      Math.max(...rounds.map((seconds) => seconds[side]))
    );
    figures.push({
      what: `${PEERS[broker]}'s worst time beside ours, with a node ${fault}`,
      rounds: [theirs / ours],
      least: least[fault],
      note: notes.join(", "),
    });
  }
  return figures;
}

const inWords = (seconds: number): string =>
  seconds < CAP_SECONDS ? `${seconds.toFixed(1)} s` : `over ${CAP_SECONDS} s`;

/** Resolves with our time and the peer's, in seconds. */
async function round(
  broker: Broker,
  fault: Fault,
  role: Role,
): Promise<number[]> {
  await using cluster = broker === "kafka"
    ? await startCluster(3)
    : await startRabbitMqCluster();
  await using stack = new AsyncDisposableStack();
  const { victim, first, home } = await role(cluster.nodes);
  const nodes = [first, ...cluster.nodes.filter((node) => node !== first)];
  const brokers = nodes.map(({ where }) => where);
  // That is rascal's heartbeat by default.
  const url = nodes.map(({ address }) => `${address.url}?heartbeat=10`).join();

  const sides: Script[] = [];
  for (const client of ["pump", PEERS[broker]]) {
    await createQueues(broker, home, client);
    const names = { topic: client, group: client };
    const job = { broker, brokers, url, client, ...names, concurrency: 10 };
    const args = ["run", "-A", "compose/tools/bench/steady.ts"];
    const side = new Script([...args, JSON.stringify(job)]);
    stack.defer(async () => void await side.stop("SIGKILL"));
    sides.push(side);
  }
  await Promise.all(sides.map((side) => side.prints(/^handled/, 100)));

  const start = Date.now();
  if (fault === "killed") await victim.kill();
  else stack.use(victim.hang());
  await sleep(SENDING_MS);
  return await Promise.all(sides.map((side) => catchUpTime(side, start)));
}

async function createQueues(
  broker: Broker,
  { address }: OwnBroker,
  topic: string,
): Promise<void> {
  await using transport = await connectTo(broker, address);
  const message = { id: "0", body: bytes('{"number":0}'), headers: {} };
  await transport.send(topic, message);
  await transport.sendCopy(`${topic}.dlq`, message, topic);
}

/** Until all that was sent in the first seconds of the fault has been handled. */
async function catchUpTime(side: Script, start: number): Promise<number> {
  const numbersOf = (pattern: RegExp): number[] =>
    side.matching(pattern).map(({ text }) => Number(text.split(" ")[1]));
  for (;;) {
    const seconds = (Date.now() - start) / 1000;
    const handled = new Set(numbersOf(/^handled \d+$/));
    const sent = numbersOf(/^sent \d+$/).filter((at) =>
      at <= start + SENDING_MS
    );
    if (seconds >= CAP_SECONDS || sent.every((at) => handled.has(at))) {
      return seconds;
    }
    await sleep(100);
  }
}

/** The offsets topic has one partition, so one node coordinates every group. */
async function coordinatorOf(nodes: OwnBroker[]): Promise<OwnBroker> {
  const kafka = await Connection.open({ brokers: [nodes[0].where] });
  const { topics } = await kafka
    .admin((admin) =>
      admin.fetchTopicMetadata({ topics: ["__consumer_offsets"] })
    )
    .finally(() => kafka.close());
  return nodes[topics[0].partitions[0].leader - 1];
}

/** kafkajs can't ask who the active controller is, but each node notes it. */
function controllerOf(nodes: OwnBroker[]): OwnBroker {
  const state = "data/__cluster_metadata-0/quorum-state";
  const text = readFileSync(join(nodes[0].instance.folder, state), "utf8");
  return nodes[JSON.parse(text).leaderId - 1];
}
