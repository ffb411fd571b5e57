// SPDX-License-Identifier: MIT

// The pump and its peers, each set up as its own manual says. Each loads only
// its own client, so that the peers' kafkajs is unpatched.

// deno-lint-ignore-file no-import-prefix -- The peers are not the project's.

import type { Buffer } from "node:buffer";
import type { Consumer, Kafka, Producer } from "kafkajs";
import { rejectMessageOnError } from "../../../lib/service/pump.ts";
import { type Greeting, parse } from "../../../lib/script.ts";
import type { Broker } from "../../brokers/kinds.ts";

export interface Job {
  broker: Broker;
  brokers: string[];
  url: string;
  client: "pump" | "kafkajs" | "amqplib" | "rascal" | "async-retry";
  topic: string;
  group: string;
  count: number;
  concurrency?: number;
  ioMs?: number;
  rejectEvery?: number;
}

type Work = (greeting: Greeting) => Promise<void>;

export const CLIENTS = {
  pump,
  kafkajs,
  amqplib,
  rascal,
  "async-retry": asyncRetry,
};

async function pump(job: Job, work: Work): Promise<void> {
  const { broker, topic, group, concurrency, brokers, url } = job;
  const transport = broker === "kafka"
    ? await (await import("../../../lib/service/kafka/transport.ts")).connect({
      brokers,
    })
    : await (await import("../../../lib/service/rabbitmq/transport.ts"))
      .connect({
        url,
      });
  await transport.receive({
    topic,
    ...broker === "kafka" && { group },
    parse,
    concurrency,
    delays: [],
    handler: rejectMessageOnError<Greeting>(({ body }) => work(body)),
    log: { info() {}, warn() {}, error() {} },
  });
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

async function amqplib({ url, topic }: Job, work: Work): Promise<void> {
  const { default: { connect } } = await import("amqplib");
  const channel = await (await connect(url, { noDelay: true })).createChannel();
  await channel.prefetch(1);
  await channel.consume(topic, async (message) => {
    await work(parse(message!.content));
    channel.ack(message!);
  });
}

async function rascal(
  { url, topic, concurrency }: Job,
  work: Work,
): Promise<void> {
  const { default: { BrokerAsPromised, withDefaultConfig } } = await import(
    "npm:rascal@21.0.1"
  );
  const dlq = `${topic}.dlq`;
  const broker = await BrokerAsPromised.create(withDefaultConfig({
    vhosts: {
      "/": {
        connection: { url, socketOptions: { noDelay: true } },
        queues: { [topic]: { assert: false }, [dlq]: { assert: false } },
        publications: { dead: { queue: dlq, confirm: true } },
        subscriptions: { source: { queue: topic, prefetch: concurrency } },
      },
    },
  }));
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
