// SPDX-License-Identifier: MIT

// A receiver in the test's own process, and ways to wait for what it does.

import type { KafkaName } from "../../lib/service/kafka/transport.ts";
import type { Message } from "../../lib/service/actions.ts";
import type {
  Subscription,
  Transport,
} from "../../lib/service/transport/contract.ts";
import { sleep } from "../../lib/service/transport/session.ts";
import { memoryLog } from "./fakes.ts";

export async function until<T>(
  what: string,
  check: () => T | Promise<T>,
  patience = Number(Deno.env.get("PATIENCE") ?? 60_000),
): Promise<T> {
  for (const deadline = Date.now() + patience; Date.now() < deadline;) {
    const result = await check();
    if (result) return result;
    await sleep(20);
  }
  throw new Error(`Timed out waiting for ${what}`);
}

export class Receiver implements AsyncDisposable {
  /** What its handler was given, and when. */
  readonly seen: (Message<string> & { at: number })[] = [];
  readonly lines: string[];
  readonly done: Promise<void>;
  readonly #stop = new AbortController();
  #failure?: string;

  constructor(via: Transport<KafkaName>, subscription: Subscription<string>) {
    const log = memoryLog();
    this.lines = log.lines;
    this.done = via.receive({
      log,
      signal: this.#stop.signal,
      ...subscription,
      handler: (message) => {
        this.seen.push({ ...message, at: Date.now() });
        return subscription.handler(message);
      },
    });
    this.done.catch((error) => this.#failure = `${error}`);
  }

  bodies(): string[] {
    return this.seen.map(({ body }) => body);
  }

  sees(n: number): Promise<void> {
    return this.#until(`${n} deliveries`, () => this.seen.length >= n);
  }

  logs(pattern: RegExp, n = 1): Promise<void> {
    return this.#until(
      `${n} of ${pattern}`,
      () => this.lines.filter((line) => pattern.test(line)).length >= n,
    );
  }

  stop(): Promise<void> {
    this.#stop.abort();
    return this.done;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop().catch(() => {});
  }

  async #until(what: string, check: () => boolean): Promise<void> {
    await until(what, () => check() || this.#failure).catch(() => {});
    if (check()) return;
    const said = [...this.lines.slice(-9), this.#failure ?? ""];
    throw new Error([`Gave up waiting for ${what}`, ...said].join("\n"));
  }
}
