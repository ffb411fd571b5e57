// SPDX-License-Identifier: MIT

// How long a service is held up when one node of three is killed, or hangs.
// Each round has a new cluster, on which we and the peer meet the same fault.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Connection } from "../../../lib/service/kafka/client/connection.ts";
import { sleep } from "../../../lib/service/transport/session.ts";
import type { Broker } from "../../brokers/kinds.ts";
import { type Line, Script } from "../../demo/script.ts";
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
/** In seconds. It is rascal's default. */
const HEARTBEAT = 10;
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

/** In seconds, from the fault. */
interface Times {
  /** Until a message that was sent after the fault has been handled. */
  resumed: number;
  /** Until all that was sent in its first seconds has been. */
  caughtUp: number;
}

export async function recovery(
  broker: Broker,
  least: Record<Fault, number>,
): Promise<Figure[]> {
  const figures: Figure[] = [];
  for (const fault of ["killed", "hung"] as const) {
    const rounds = new Map<string, Times[]>();
    for (const [name, role] of Object.entries(ROLES[broker])) {
      rounds.set(name, await round(broker, fault, role));
    }
    const worst = (side: number, of: keyof Times): number =>
      Math.max(...[...rounds.values()].map((sides) => sides[side][of]));
    const noteOn = (of: keyof Times): string =>
      [...rounds].map(([name, [ours, theirs]]) =>
        `${name} ${inWords(ours[of])} beside ${inWords(theirs[of])}`
      ).join(", ");

    figures.push({
      what: `${fault}: ${PEERS[broker]}'s time to catch up, beside ours`,
      rounds: [worst(1, "caughtUp") / worst(0, "caughtUp")],
      least: least[fault],
      note: noteOn("caughtUp"),
    });
    if (broker !== "rabbitmq" || fault !== "hung") continue;
    figures.push({
      what: "hung: heartbeats until our work resumes",
      rounds: [worst(0, "resumed") / HEARTBEAT],
      most: 3.1,
      note: noteOn("resumed"),
    });
  }
  return figures;
}

const inWords = (seconds: number): string =>
  seconds < CAP_SECONDS ? `${seconds.toFixed(1)} s` : `over ${CAP_SECONDS} s`;

/** Resolves with our times and the peer's. */
async function round(
  broker: Broker,
  fault: Fault,
  role: Role,
): Promise<Times[]> {
  await using cluster = broker === "kafka"
    ? await startCluster(3)
    : await startRabbitMqCluster();
  await using stack = new AsyncDisposableStack();
  const { victim, first, home } = await role(cluster.nodes);
  const nodes = [first, ...cluster.nodes.filter((node) => node !== first)];
  const brokers = nodes.map(({ where }) => where);
  const url = nodes.map(({ address }) =>
    `${address.url}?heartbeat=${HEARTBEAT}`
  ).join();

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
  return await Promise.all(sides.map((side) => timesOf(side, start)));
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

async function timesOf(side: Script, start: number): Promise<Times> {
  const numberIn = ({ text }: Line): number => Number(text.split(" ")[1]);
  const secondsTo = (at: number): number => (at - start) / 1000;
  for (;;) {
    const lines = side.matching(/^handled \d+$/);
    const handled = new Set(lines.map(numberIn));
    const early = side.matching(/^sent \d+$/).map(numberIn)
      .filter((at) => at <= start + SENDING_MS);
    const caughtUp = secondsTo(Date.now());
    if (caughtUp >= CAP_SECONDS || early.every((at) => handled.has(at))) {
      const first = lines.find((line) => numberIn(line) > start + 100);
      return { resumed: secondsTo(first?.at ?? Date.now()), caughtUp };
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
