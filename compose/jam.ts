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
  const [broker, queue, extra] = Deno.args;
  if (!/^(kafka|rabbitmq)$/.test(broker) || !queue || extra) {
    throw new UsageError("use: deno task jam <kafka|rabbitmq> <queue>");
  }
  const ctrlC = once(signal, "abort");
  const undo = await (broker === "kafka" ? jamTopic : jamQueue)(queue);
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
async function jamQueue(name: string): Promise<Undo> {
  const { hostname, username, password, pathname } = new URL(
    rabbitmqAddress().url,
  );
  if (!/^(localhost|127\.0\.0\.1)$/.test(hostname)) {
    throw new Error("jam is only for a RabbitMQ on this machine");
  }
  const login = decodeURIComponent(
    `${username || "guest"}:${password || "guest"}`,
  );
  const policy = `${pathname.slice(1) || "%2F"}/${
    encodeURIComponent(`jam-${name}`)
  }`;
  async function call(method: string, body?: object): Promise<void> {
    const response = await fetch(
      `http://${hostname}:15672/api/policies/${policy}`,
      {
        method,
        headers: { authorization: `Basic ${btoa(login)}` },
        body: JSON.stringify(body),
      },
    );
    if (!response.ok) {
      throw new Error(`RabbitMQ said: ${await response.text()}`);
    }
  }
  await call("PUT", {
    "pattern": `^${name.replace(/\W/g, "\\$&")}$`,
    "apply-to": "queues",
    "definition": { "max-length": 0, "overflow": "reject-publish" },
  });
  return () => call("DELETE");
}
