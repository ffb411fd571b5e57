// SPDX-License-Identifier: MIT

// Runs programs, and ends only the ones that it started.

import { spawn, spawnSync } from "node:child_process";
import {
  closeSync,
  mkdirSync,
  openSync,
  readFileSync,
  statSync,
} from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { sleep } from "../../lib/service/transport/session.ts";

export type Command = [program: string, ...args: string[]];
export type Env = Record<string, string>;

/** A process id can be reused; an id with its start time can't. */
export interface Started {
  pid: number;
  since: string;
}

export function onPath(program: string): string | undefined {
  return (Deno.env.get("PATH") ?? "").split(delimiter)
    .map((folder) => join(folder, program))
    .find((path) => statSync(path, { throwIfNoEntry: false })?.isFile());
}

/** Runs a command to its end. If it fails, the error has its last lines. */
export async function execute(
  [program, ...args]: Command,
  options: { cwd?: string; env?: Env; signal?: AbortSignal } = {},
): Promise<void> {
  const { success, stdout, stderr } = await new Deno.Command(program, {
    args,
    ...options,
  }).output();
  if (success) return;
  const output = [stdout, stderr].map((out) => new TextDecoder().decode(out));
  throw new Error(`${program} failed:\n${lastLines(output.join("\n"))}`);
}

export function lastLines(text: string): string {
  return text.trim().split("\n").slice(-15).join("\n");
}

/** Says what is happening, and every few seconds that it still is. */
export async function showing<T>(what: string, work: Promise<T>): Promise<T> {
  console.log(`${what}…`);
  let seconds = 0;
  const tick = (): void => console.log(`${what}… ${seconds += 5} s`);
  const timer = setInterval(tick, 5000);
  return await work.finally(() => clearInterval(timer));
}

/** Waits until no other process holds this file. Dispose of it to let go. */
export async function lock(path: string): Promise<Disposable> {
  mkdirSync(dirname(path), { recursive: true });
  const file = await Deno.open(path, { create: true, write: true });
  await file.lock(true);
  return file;
}

/** Starts a server in its own process group, so that it outlives this task. */
export function launch(
  [program, ...args]: Command,
  { cwd, log, env }: { cwd: string; log: string; env?: Env },
): Started {
  const output = openSync(log, "a");
  const child = spawn(program, args, {
    cwd,
    env: { ...Deno.env.toObject(), ...env },
    detached: true,
    stdio: ["ignore", output, output],
  });
  closeSync(output);
  child.on("error", () => {}).unref();
  if (!child.pid) throw new Error(`${program} could not be run`);
  return { pid: child.pid, since: startTime(child.pid) ?? "" };
}

export function isRunning({ pid, since }: Started): boolean {
  return startTime(pid) === since;
}

export async function end(
  started: Started,
  signal: Deno.Signal,
): Promise<void> {
  if (isRunning(started)) Deno.kill(-started.pid, signal);
  for (let waited = 0; isRunning(started); waited += 50) {
    if (waited === 30_000) Deno.kill(-started.pid, "SIGKILL");
    await sleep(50);
  }
}

function startTime(pid: number): string | undefined {
  if (Deno.build.os !== "linux") {
    const ps = spawnSync("ps", ["-o", "lstart=", "-p", `${pid}`]);
    return String(ps.stdout).trim() || undefined;
  }
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    const [state, ...fields] = stat.split(") ").at(-1)!.split(" ");
    return state === "Z" && fields[16] === "1" ? undefined : fields[18];
  } catch {
    return undefined;
  }
}
