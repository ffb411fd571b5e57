// SPDX-License-Identifier: MIT

// One measurement in a fresh process: the pump, or a bare client, reads a queue
// that is already full. The clock runs from "ready" to the last message.

import { resourceUsage } from "node:process";
import { kafkaAddress, rabbitmqAddress } from "../../../lib/address.ts";
import { parse } from "../../../lib/sample/greeting.ts";
import { rejectMessageOnError } from "../../../lib/pump.ts";
import { dlqOf } from "../../../lib/transport/contract.ts";
import type { Broker } from "../../brokers/kinds.ts";

export interface Job {
  broker: Broker;
  prefetch?: number;
  bare?: boolean;
  topic: string;
  count: number;
  rejectEvery?: number;
  delays: number[];
}

export interface Result {
  ms: number;
  peakKb: number;
}

const job: Job = JSON.parse(Deno.args[0]);
const { broker, prefetch, topic, count, delays, rejectEvery } = job;

let started = 0;
let seen = 0;
const ready = (): unknown => started ||= performance.now();

/** The work that both sides do for a message. It throws to reject. */
function work({ number }: { number: number }): void {
  if (++seen === count) {
    const ms = performance.now() - started;
    console.log(JSON.stringify({ ms, peakKb: resourceUsage().maxRSS }));
    setTimeout(stop);
  }
  if (rejectEvery && number % rejectEvery === 0) throw new Error("rejected");
}

// Each loop loads only its own client, so that the bare kafkajs is unpatched.
let stop: () => unknown;
if (!job.bare) await withPump();
else await (broker === "kafka" ? bareKafka() : bareRabbitMq());

async function withPump(): Promise<void> {
  await using transport = broker === "kafka"
    ? await (await import("../../../lib/kafka/transport.ts")).connect(
      kafkaAddress(),
    )
    : await (await import("../../../lib/rabbitmq/transport.ts"))
      .connect({ ...rabbitmqAddress(), prefetch });
  const done = new AbortController();
  stop = () => done.abort();
  await transport.receive({
    topic,
    parse,
    delays,
    handler: rejectMessageOnError(({ body }) => work(body)),
    log: { info: ready, warn() {}, error() {} },
    signal: done.signal,
  });
}

async function bareKafka(): Promise<void> {
  const { default: kafkajs } = await import("kafkajs");
  const kafka = new kafkajs.Kafka({ ...kafkaAddress(), logLevel: 0 });
  const producer = kafka.producer();
  const consumer = kafka.consumer({ groupId: topic });
  stop = () => consumer.disconnect().then(() => Deno.exit());
  await producer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    async eachMessage({ message: { key, value, headers } }) {
      try {
        work(parse(value!));
      } catch {
        const messages = [{ key, value, headers }];
        await producer.send({ topic: dlqOf(topic), messages });
      }
    },
  });
  ready();
}

async function bareRabbitMq(): Promise<void> {
  const { default: amqplib } = await import("amqplib");
  const { url } = rabbitmqAddress();
  const connection = await amqplib.connect(url, { noDelay: true });
  const channel = await connection.createConfirmChannel();
  stop = () => Deno.exit();
  await channel.prefetch(prefetch!);
  let previous = Promise.resolve(); // One message at a time, as in the pump.
  await channel.consume(topic, (message) => {
    previous = previous.then(async () => {
      try {
        work(parse(message!.content));
      } catch {
        const { content, properties } = message!;
        channel.sendToQueue(dlqOf(topic), content, properties);
        await channel.waitForConfirms();
      }
      channel.ack(message!);
    });
  });
  ready();
}
