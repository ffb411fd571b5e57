// SPDX-License-Identifier: MIT

// The pump and its peers, each set up as its own manual says. Each loads only
// its own client, so that the peers' kafkajs is unpatched.

// deno-lint-ignore-file no-import-prefix -- The peers are not the project's.

import { Buffer } from "node:buffer";
import type { Consumer, Kafka, Producer } from "kafkajs";
import type { KafkaName } from "@handler-throws/pump/kafka";
import { type Log, rejectMessageOnError } from "@handler-throws/pump";
import type { Transport } from "@handler-throws/pump/transport";
import type { Job } from "./job.ts";

type Greeting = { number: number };
type Work = (greeting: Greeting) => Promise<void>;
/** Resolves once the broker has confirmed the message. */
type Send = (key: string, body: string) => Promise<unknown>;

export const RECEIVERS = { pump, kafkajs, rascal, "async-retry": asyncRetry };
export const SENDERS = {
  pump: pumpSend,
  kafkajs: kafkajsSend,
  rascal: rascalSend,
};
export const QUIET: Log = { info() {}, warn() {}, error() {} };

// As cheap as it can be, so that a row shows the client's own cost.
const parse = (body: Uint8Array): Greeting =>
  JSON.parse((body as Buffer).toString());

export async function connectPump(
  { broker, brokers, url, prefetch }: Job,
): Promise<Transport<KafkaName>> {
  if (broker === "kafka") {
    const { connect } = await import("@handler-throws/pump/kafka");
    return connect({ brokers });
  }
  const { connect } = await import(
    "@handler-throws/pump/rabbitmq"
  );
  return connect({ url, prefetch });
}

async function pump(job: Job, work: Work): Promise<void> {
  const { broker, topic, group, concurrency } = job;
  await (await connectPump(job)).receive({
    topic,
    ...broker === "kafka" && { group },
    parse,
    concurrency,
    delays: [],
    handler: rejectMessageOnError<Greeting>(({ body }) => work(body)),
    log: QUIET,
  });
}

async function pumpSend(job: Job): Promise<Send> {
  const transport = await connectPump(job);
  return (key, body) => transport.send(job.topic, { key, body });
}

async function kafkajsSend(job: Job): Promise<Send> {
  const { producer } = await subscribed(job);
  return (key, value) =>
    producer.send({ topic: job.topic, messages: [{ key, value }] });
}

async function subscribed(
  { brokers, topic, group }: Job,
): Promise<{ kafka: Kafka; producer: Producer; consumer: Consumer }> {
  const { default: { Kafka } } = await import("kafkajs");
  const kafka = new Kafka({ brokers, logLevel: 0 });
  const [producer, consumer] = [
    kafka.producer(),
    kafka.consumer({ groupId: group }),
  ];
  await producer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  return { kafka, producer, consumer };
}

async function kafkajs(job: Job, work: Work): Promise<void> {
  const { consumer } = await subscribed(job);
  await consumer.run({
    eachMessage: ({ message }) => work(parse(message.value!)),
  });
}

async function asyncRetry(job: Job, work: Work): Promise<void> {
  const { default: peer } = await import("npm:kafkajs-async-retry@1.0.0");
  const { kafka, producer, consumer } = await subscribed(job);
  const admin = kafka.admin();
  await admin.connect();
  const topics = [{ topic: `${job.group}-dlq`, numPartitions: 3 }];
  await admin.createTopics({ topics, waitForLeaders: false });
  await admin.disconnect();
  const helper = new peer.default({ producer, groupId: job.group });
  await consumer.run({
    partitionsConsumedConcurrently: 12,
    eachMessage: helper.eachMessage(({ message }) =>
      work(parse(message.value!)).catch((error) => {
        throw new peer.DeadLetter(error.message);
      })
    ),
  });
}

async function rascalBroker({ url, topic, concurrency }: Job) {
  const { default: { BrokerAsPromised, withDefaultConfig } } = await import(
    "npm:rascal@21.0.1"
  );
  const dlq = `${topic}.dlq`;
  const socketOptions = { noDelay: true };
  const broker = await BrokerAsPromised.create(withDefaultConfig({
    vhosts: {
      "/": {
        connections: url.split(",").map((url) => ({ url, socketOptions })),
        connectionStrategy: "fixed", // In the order given, as we do.
        queues: { [topic]: { assert: false }, [dlq]: { assert: false } },
        publications: {
          dead: { queue: dlq, confirm: true },
          source: { queue: topic, confirm: true },
        },
        subscriptions: { source: { queue: topic, prefetch: concurrency } },
      },
    },
  }));
  return broker.on("error", console.error); // It then reconnects by itself.
}

async function rascalSend(job: Job): Promise<Send> {
  const broker = await rascalBroker(job);
  return async (_, body) => {
    const publication = await broker.publish("source", Buffer.from(body));
    await new Promise((confirmed, failed) =>
      publication.on("success", confirmed).on("error", failed)
    );
  };
}

async function rascal(job: Job, work: Work): Promise<void> {
  const broker = await rascalBroker(job);
  const forward = { strategy: "forward", publication: "dead" };
  (await broker.subscribe("source")).on("error", console.error).on(
    "message",
    (_: unknown, content: Buffer, settle: (...how: unknown[]) => void) =>
      work(parse(content)).then(
        () => settle(),
        (error) => settle(error, forward),
      ),
  );
}
