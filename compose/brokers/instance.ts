// SPDX-License-Identifier: MIT

// Starts and stops one broker: in Docker where an engine runs, else as a local
// process. A note in its folder says what was started, and only that is
// stopped.

import {
  existsSync,
  globSync,
  mkdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { sleep } from "../../lib/service/transport/session.ts";
import { CACHE } from "../paths.ts";
import { compose, engineRuns } from "./docker.ts";
import { type Instance, TITLES } from "./kinds.ts";
import { prepareKafka } from "./local-kafka.ts";
import { prepareRabbitMq } from "./local-rabbitmq.ts";
import { isFree, isListening } from "./ports.ts";
import * as processes from "./processes.ts";

interface Note {
  instance: Instance;
  docker: boolean;
  started: processes.Started[];
}

export const folderOf = (name: string): string => join(CACHE, "brokers", name);
const noteIn = (folder: string): string => join(folder, "started.json");
/** It outlasts a stop, as the Docker volume does. */
const volumeNoteIn = (folder: string): string => join(folder, "volume.json");

/** Resolves once `serves` does. */
export async function start(
  instance: Instance,
  serves: () => Promise<boolean>,
): Promise<void> {
  const { broker, folder } = instance;
  await stop(folder); // What is left of an earlier start.
  for (const port of [instance.port, instance.secondPort]) {
    if (!isFree(port)) throw new Error(`port ${port} is in use`);
  }
  mkdirSync(folder, { recursive: true });
  const log = join(folder, "output.log");
  const docker = !instance.settings && await engineRuns();
  const note: Note = { instance, docker, started: [] };
  const save = (): void => writeFileSync(noteIn(folder), JSON.stringify(note));

  if (note.docker) {
    save();
    writeFileSync(volumeNoteIn(folder), JSON.stringify(instance));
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
      if (await isListening(instance.port) && await serves()) return;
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
  // An engine that has stopped has taken its containers with it.
  if (note.docker && await engineRuns()) {
    if (signal === "SIGKILL") await compose(note.instance, "kill");
    await compose(note.instance, "down");
  }
  for (const started of note.started.reverse()) {
    await processes.end(started, signal);
  }
  rmSync(noteIn(folder));
  return true;
}

/** Freezes a local broker, or thaws it. A frozen one still accepts sockets. */
export function signalBroker(
  folder: string,
  signal: "SIGSTOP" | "SIGCONT",
): void {
  const note: Note = JSON.parse(readFileSync(noteIn(folder), "utf8"));
  const broker = note.started.at(-1)!; // Any name server was started before it.
  if (processes.isRunning(broker)) Deno.kill(-broker.pid, signal);
}

/** Stops a throwaway broker and deletes its messages. */
export async function discard(folder: string): Promise<void> {
  await stop(folder, "SIGKILL");
  if (existsSync(volumeNoteIn(folder)) && await engineRuns()) {
    const instance = JSON.parse(readFileSync(volumeNoteIn(folder), "utf8"));
    await compose(instance, "down", "--volumes");
  }
  rmSync(folder, { recursive: true, force: true });
}

/** Discards the brokers that tests have left under a folder. */
export async function discardAllIn(root: string): Promise<void> {
  // A test's broker is in a folder of its own, or in a copy of the project.
  const folders = ["*", ".cache/brokers/*", "*/.cache/brokers/*"];
  const notes = [...folders.map(noteIn), ...folders.map(volumeNoteIn)];
  for (const note of globSync(notes, { cwd: root })) {
    await discard(dirname(join(root, note)));
  }
}
