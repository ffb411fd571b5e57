// SPDX-License-Identifier: MIT

// Kafka's Java client, through its console tools, and librdkafka.

import { Buffer } from "node:buffer";
import { join } from "node:path";
import { fromConda } from "../../../../compose/brokers/install.ts";
import { javaFor } from "../../../../compose/brokers/java.ts";
import type { Place } from "../../../../compose/harness/place.ts";

async function javaTool(
  { options, topic }: Place,
  tool: string,
  flags: string[],
  input = "",
): Promise<string> {
  const [java, ...jvm] = await javaFor(
    "kafka-tools",
    "-Xmx128m",
    "-XX:TieredStopAtLevel=1",
  );
  const where = ["--bootstrap-server", `${options.brokers}`, "--topic", topic];
  const child = new Deno.Command(java, {
    args: [...jvm, `org.apache.kafka.tools.${tool}`, ...where, ...flags],
    stdin: "piped",
    stdout: "piped",
    stderr: "piped",
  }).spawn();
  const [{ success, stdout, stderr }] = await Promise.all([
    child.output(),
    new Blob([input]).stream().pipeTo(child.stdin),
  ]);
  if (!success) throw new Error(new TextDecoder().decode(stderr).slice(-2000));
  return new TextDecoder().decode(stdout);
}

export async function sendFromJava(
  place: Place,
  codec: string,
  lines: string[],
): Promise<void> {
  const flags = ["--compression-codec", codec, "--batch-size", "500000"];
  await javaTool(place, "ConsoleProducer", flags, `${lines.join("\n")}\n`);
}

/** The first `count` committed records of partition 0. */
export async function readFromJava(
  place: Place,
  count: number,
): Promise<string[]> {
  const output = await javaTool(place, "consumer.ConsoleConsumer", [
    ...["--partition", "0", "--offset", "earliest", "--timeout-ms", "30000"],
    ...["--isolation-level", "read_committed", "--max-messages", `${count}`],
  ]);
  return output.trim().split("\n");
}

const SYMBOLS = {
  rd_kafka_conf_new: { parameters: [], result: "pointer" },
  rd_kafka_conf_set: {
    parameters: ["pointer", "buffer", "buffer", "buffer", "usize"],
    result: "i32",
  },
  rd_kafka_new: {
    parameters: ["i32", "pointer", "buffer", "usize"],
    result: "pointer",
  },
  rd_kafka_topic_new: {
    parameters: ["pointer", "buffer", "pointer"],
    result: "pointer",
  },
  rd_kafka_produce: {
    parameters: [
      "pointer",
      "i32",
      "i32",
      "buffer",
      "usize",
      "pointer",
      "usize",
      "pointer",
    ],
    result: "i32",
  },
  rd_kafka_flush: {
    parameters: ["pointer", "i32"],
    result: "i32",
    nonblocking: true,
  },
  rd_kafka_topic_destroy: { parameters: ["pointer"], result: "void" },
  rd_kafka_destroy: { parameters: ["pointer"], result: "void" },
} as const;

export async function sendFromLibrdkafka(
  { options, topic }: Place,
  codec: string,
  lines: string[],
): Promise<void> {
  const file = Deno.build.os === "darwin"
    ? "librdkafka.1.dylib"
    : "librdkafka.so.1";
  const conda = await fromConda("librdkafka");
  const { symbols: c } = Deno.dlopen(
    conda ? join(conda, "lib", file) : file,
    SYMBOLS,
  );
  const text = (value: string): Uint8Array<ArrayBuffer> =>
    new TextEncoder().encode(`${value}\0`);
  const said = new Uint8Array(512);
  const check = (code: number): void => {
    if (code !== 0) throw new Error(`librdkafka: ${code} ${Buffer.from(said)}`);
  };

  const conf = c.rd_kafka_conf_new();
  const settings = {
    "bootstrap.servers": `${options.brokers}`,
    "compression.codec": codec,
    "linger.ms": "200",
  };
  for (const [name, value] of Object.entries(settings)) {
    check(c.rd_kafka_conf_set(conf, text(name), text(value), said, 512n));
  }
  const [PRODUCER, COPY] = [0, 2];
  const producer = c.rd_kafka_new(PRODUCER, conf, said, 512n);
  const to = c.rd_kafka_topic_new(producer, text(topic), null);
  for (const body of lines.map(text)) {
    check(
      c.rd_kafka_produce(
        to,
        0,
        COPY,
        body,
        BigInt(body.length - 1),
        null,
        0n,
        null,
      ),
    );
  }
  check(await c.rd_kafka_flush(producer, 30_000));
  c.rd_kafka_topic_destroy(to);
  c.rd_kafka_destroy(producer);
}
