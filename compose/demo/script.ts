// SPDX-License-Identifier: MIT

// Runs one script as a reader would, and keeps what it prints.

import { type ChildProcess, spawn } from "node:child_process";
import { createInterface } from "node:readline";
import config from "../../deno.json" with { type: "json" };
import { sleep } from "../../lib/service/transport/session.ts";
import { ROOT } from "../paths.ts";

export interface Line {
  /** As it was printed. */
  raw: string;
  /** Without its timestamp. */
  text: string;
  /** When, in ms, by its timestamp if it has one. */
  at: number;
}

export interface ScriptOptions {
  env?: Record<string, string>;
  cwd?: string;
  program?: string;
  onLine?: (line: Line) => void;
  /** Stop it by closing its input, for it has loaded stop-on-eof.ts. */
  stopOnEof?: boolean;
}

export class Script implements AsyncDisposable {
  readonly lines: Line[] = [];
  readonly pid: number;
  /** Its exit code, or -1 if a signal ended it. */
  readonly exited: Promise<number>;
  readonly #name: string;
  readonly #child: ChildProcess;
  #running = true;

  static task(name: string, args: string[], options?: ScriptOptions): Script {
    return new Script(["task", "--quiet", name, ...args], options);
  }

  /** `deno run` with these arguments, in a way that any system can stop. */
  static run(args: string[], options?: ScriptOptions): Script {
    const preload = `--preload=${new URL("stop-on-eof.ts", import.meta.url)}`;
    return new Script(["run", preload, ...args], {
      ...options,
      stopOnEof: true,
    });
  }

  constructor(args: string[], options: ScriptOptions = {}) {
    const { program = Deno.execPath(), cwd = ROOT, env, onLine } = options;
    const child = spawn(program, args, {
      cwd,
      env: { ...Deno.env.toObject(), ...env },
      stdio: [options.stopOnEof ? "pipe" : "ignore", "pipe", "pipe"],
    });
    for (const input of [child.stdout!, child.stderr!]) {
      createInterface({ input }).on("line", (raw) => {
        const line = readLine(raw);
        this.lines.push(line);
        onLine?.(line);
      });
    }
    child.stdin?.on("error", () => {}); // It has exited already.
    this.pid = child.pid!;
    this.#name = args.join(" ").slice(0, 200);
    this.#child = child;
    this.exited = new Promise((resolve, reject) => {
      child.on("error", reject).on("close", (code) => {
        this.#running = false;
        resolve(code ?? -1);
      });
    });
  }

  /** Everything that it has printed. */
  get output(): string {
    return this.lines.map(({ raw }) => raw).join("\n");
  }

  matching(pattern: RegExp): Line[] {
    return this.lines.filter(({ text }) => pattern.test(text));
  }

  /** Waits until it has printed `count` such lines. */
  async prints(pattern: RegExp, count = 1, patience = 60_000): Promise<Line[]> {
    const deadline = Date.now() + patience;
    while (this.matching(pattern).length < count) {
      if (!this.#running || Date.now() > deadline) {
        const tail = this.lines.slice(-12).map(({ raw }) => raw.slice(0, 300));
        const what = `"${this.#name}" did not print ${count} of ${pattern}`;
        throw new Error([what, ...tail].join("\n"));
      }
      await sleep(20);
    }
    return this.matching(pattern);
  }

  /** Presses Ctrl-C, or kills it. Resolves with its exit code. */
  stop(signal: "SIGINT" | "SIGTERM" | "SIGKILL" = "SIGINT"): Promise<number> {
    // Not child.kill(), after which Deno reports no exit code.
    const { exitCode, signalCode, stdin } = this.#child;
    if (signal === "SIGINT" && stdin && !stdin.writableEnded) {
      stdin.end();
      return this.exited;
    }
    try {
      if (exitCode === null && signalCode === null) Deno.kill(this.pid, signal);
    } catch { /* It has just exited. */ }
    return this.exited;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const insist = setInterval(() => this.stop(), 5000);
    await this.stop().finally(() => clearInterval(insist));
  }
}

/** What one of the samples' tasks gives to `deno run`. */
export function argumentsOf(task: string): string[] {
  const { command } = config.tasks[task as keyof typeof config.tasks];
  return command.replaceAll("'", "").split(" ").slice(2);
}

function readLine(raw: string): Line {
  const now = new Date();
  const [stamp, ...parts] = raw.match(/^(\d\d):(\d\d):(\d\d)\.(\d{3}) /) ?? [];
  if (!stamp) return { raw, text: raw, at: +now };
  const [hours, minutes, seconds, ms] = parts.map(Number);
  const at = new Date(now).setHours(hours, minutes, seconds, ms);
  const beforeMidnight = at - +now > 12 * 3_600_000;
  const text = raw.slice(stamp.length);
  return { raw, text, at: beforeMidnight ? at - 24 * 3_600_000 : at };
}
