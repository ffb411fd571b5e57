// SPDX-License-Identifier: MIT

// Starts and stops one broker: in Docker where an engine runs, else as a local
// process. A note in its folder says what was started, and only that is
// stopped.

import { createHash } from "node:crypto";
import {
  existsSync,
  globSync,
  mkdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { sleep } from "../../lib/wait.ts";
import { CACHE, ROOT } from "../paths.ts";
import { prepareKafka } from "./local-kafka.ts";
import { prepareRabbitMq } from "./local-rabbitmq.ts";
import * as processes from "./processes.ts";

export type Broker = "kafka" | "rabbitmq";
export const BROKERS: Broker[] = ["kafka", "rabbitmq"];
export const TITLES = { kafka: "Kafka", rabbitmq: "RabbitMQ" } as const;

export interface Instance {
  broker: Broker;
  folder: string;
  port: number;
  /** Kafka's controller, or RabbitMQ's management page. */
  secondPort: number;
}

export interface Launch {
  command: processes.Command;
  env?: processes.Env;
}

interface Note {
  instance: Instance;
  docker: boolean;
  started: processes.Started[];
}

export const folderOf = (name: string): string => join(CACHE, "brokers", name);
const noteIn = (folder: string): string => join(folder, "started.json");

/** Resolves once `serves` does. */
export async function start(
  instance: Instance,
  serves: () => Promise<boolean>,
): Promise<void> {
  const { broker, folder } = instance;
  await stop(folder); // What is left of an earlier start.
  for (const port of [instance.port, instance.secondPort]) {
    if (!processes.isFree(port)) throw new Error(`port ${port} is in use`);
  }
  mkdirSync(folder, { recursive: true });
  const log = join(folder, "output.log");
  const note: Note = { instance, docker: await engineRuns(), started: [] };
  const save = (): void => writeFileSync(noteIn(folder), JSON.stringify(note));

  if (note.docker) {
    save();
    await compose(instance, "up", "--wait");
  } else {
    const prepare = broker === "kafka" ? prepareKafka : prepareRabbitMq;
    for (const { command, env } of await prepare(instance)) {
      note.started.push(processes.launch(command, { cwd: folder, log, env }));
      save();
    }
  }

  async function ready(): Promise<void> {
    const deadline = Date.now() + 120_000;
    while (Date.now() < deadline && note.started.every(processes.isRunning)) {
      if (!processes.isFree(instance.port) && await serves()) return;
      await sleep(250);
    }
    await stop(folder);
    const said = existsSync(log) ? readFileSync(log, "utf8") : "";
    throw new Error(
      `it did not come up. ${log}:\n${processes.lastLines(said)}`,
    );
  }
  await processes.showing(`Starting ${TITLES[broker]}`, ready());
}

/** Resolves with whether there was anything to stop. Its messages are kept. */
export async function stop(
  folder: string,
  signal: "SIGTERM" | "SIGKILL" = "SIGTERM",
): Promise<boolean> {
  if (!existsSync(noteIn(folder))) return false;
  const note: Note = JSON.parse(readFileSync(noteIn(folder), "utf8"));
  if (note.docker) {
    if (signal === "SIGKILL") await compose(note.instance, "kill");
    await compose(note.instance, "down");
  }
  for (const started of note.started.reverse()) {
    await processes.end(started, signal);
  }
  rmSync(noteIn(folder));
  return true;
}

/** Stops a throwaway broker and deletes its messages. */
export async function discard(instance: Instance): Promise<void> {
  await stop(instance.folder, "SIGKILL");
  if (await engineRuns()) await compose(instance, "down", "--volumes");
  rmSync(instance.folder, { recursive: true, force: true });
}

/** Discards the brokers that an interrupted test has left under a folder. */
export async function discardAllIn(root: string): Promise<void> {
  // A test's broker is in a folder of its own, or in a copy of the project.
  const notes = ["*", "*/.cache/brokers/*"].map(noteIn);
  for (const path of globSync(notes, { cwd: root })) {
    const note: Note = JSON.parse(readFileSync(join(root, path), "utf8"));
    if (note.instance) await discard(note.instance);
  }
}

function engineRuns(): Promise<boolean> {
  return processes.execute(["docker", "compose", "ls"])
    .then(() => true, () => false);
}

async function compose(instance: Instance, ...args: string[]): Promise<void> {
  const { broker, folder, port, secondPort } = instance;
  // Named for its folder, so that one checkout never stops another's broker.
  const hash = createHash("sha256").update(folder).digest("hex").slice(0, 8);
  const { success } = await new Deno.Command("docker", {
    args: [
      "compose",
      `--file=${join(ROOT, "compose", `${broker}.yaml`)}`,
      `--project-name=handler-throws-${broker}-${hash}`,
      ...args,
    ],
    env: { BROKER_PORT: `${port}`, SECOND_PORT: `${secondPort}` },
  }).spawn().status;
  if (!success) throw new Error(`docker compose ${args[0]} failed`);
}
