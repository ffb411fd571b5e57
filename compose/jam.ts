// SPDX-License-Identifier: MIT

// Makes a queue on this machine's broker refuse messages until Ctrl-C, so that
// a reader can see what a receiver does when its copy is not stored.

import { once } from "node:events";
import { Kafka } from "kafkajs";
import "../lib/kafka.ts";
import { log } from "../lib/script.ts";
import {
  kafkaAddress,
  rabbitmqAddress,
  UsageError,
} from "../lib/service/command/address.ts";
import { run } from "../lib/service/command/run.ts";
import { sleep } from "../lib/service/transport/session.ts";

type Undo = () => Promise<unknown>;

await run(async (signal) => {
  if (!/^(kafka \S+|rabbitmq \S+( \d+)?)$/.test(Deno.args.join(" "))) {
    throw new UsageError(
      "use: deno task jam kafka TOPIC, or rabbitmq QUEUE [MANAGEMENT_PORT]",
    );
  }
  const [broker, queue, managementPort] = Deno.args;
  const ctrlC = once(signal, "abort");
  const undo = broker === "kafka"
    ? await jamTopic(queue)
    : await jamQueue(queue, managementPort);
  const keepAlive = setInterval(() => {}, 60_000);
  await sleep(1000); // The broker applies a setting a moment after it answers.
  log.info(`${queue} refuses messages until Ctrl-C`);
  await ctrlC;
  clearInterval(keepAlive);
  await undo();
  log.info(`${queue} takes messages again`);
});

/** No record is small enough for it. */
async function jamTopic(name: string): Promise<Undo> {
  const admin = new Kafka({ ...kafkaAddress(), logLevel: 0 }).admin();
  if (!(await admin.listTopics()).includes(name)) {
    throw new Error(`there is no topic ${name}: start its receiver first`);
  }
  const [TOPIC, SET_ON_TOPIC, LIMIT] = [2, 1, "max.message.bytes"];
  const { resources } = await admin.describeConfigs({
    resources: [{ type: TOPIC, name }],
    includeSynonyms: false,
  });
  const own = resources[0].configEntries
    .filter(({ configSource }) => configSource === SET_ON_TOPIC)
    .map(({ configName, configValue }) => ({
      name: configName,
      value: configValue,
    }));
  // This call replaces all of a topic's settings.
  const set = (configEntries: typeof own): Promise<unknown> =>
    admin.alterConfigs({
      resources: [{ type: TOPIC, name, configEntries }],
      validateOnly: false,
    });
  await set([...own.filter(({ name }) => name !== LIMIT), {
    name: LIMIT,
    value: "20",
  }]);
  return () => set(own);
}

/** A policy makes it full. Without `overflow`, it would drop its letters. */
async function jamQueue(name: string, managementPort?: string): Promise<Undo> {
  const url = new URL(rabbitmqAddress().url);
  if (!/^(localhost|127\.0\.0\.1)$/.test(url.hostname)) {
    throw new Error("jam is only for a RabbitMQ on this machine");
  }
  // The usual management port would belong to some other RabbitMQ.
  if (!managementPort && url.port && url.port !== "5672") {
    throw new UsageError(
      `add the management port of the RabbitMQ at ${url.host}, which up prints`,
    );
  }
  const api = `http://${url.hostname}:${managementPort ?? 15672}/api`;
  const vhost = url.pathname.slice(1) || "%2F";
  const login = `${url.username || "guest"}:${url.password || "guest"}`;
  const authorization = `Basic ${btoa(decodeURIComponent(login))}`;

  async function callPolicy(method: string, body?: object): Promise<void> {
    const policy = encodeURIComponent(`jam-${name}`);
    const response = await fetch(`${api}/policies/${vhost}/${policy}`, {
      method,
      headers: { authorization },
      body: JSON.stringify(body),
    }).catch(() => {
      throw new Error(`nothing answers at ${api}: add the management port`);
    });
    if (!response.ok) {
      throw new Error(`RabbitMQ said: ${await response.text()}`);
    }
  }
  await callPolicy("PUT", {
    "pattern": `^${name.replace(/\W/g, "\\$&")}$`,
    "apply-to": "queues",
    "definition": { "max-length": 0, "overflow": "reject-publish" },
  });
  return () => callPolicy("DELETE");
}
