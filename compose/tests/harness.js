// SPDX-License-Identifier: MIT

// A throwaway topic on any transport, and ways to send to it and look at it.

import { cpSync } from "node:fs";
import { kafkaAddress, rabbitmqAddress } from "../../lib/address.ts";
import { memoryLog, text } from "../../lib/fakes.ts";
import { asText } from "../../lib/text.ts";
import { sleep } from "../../lib/wait.ts";
import { deleteTopic, throwawayName } from "../brokers/clients.ts";
import { BROKERS } from "../brokers/instance.ts";
import { Script } from "../demo/script.ts";
import { ROOT } from "../paths.ts";
import { connectTo } from "./connect.js";

export { BROKERS, sleep };
export const TRANSPORTS = [...BROKERS, "embedded"];

/** Short, but no shorter than a stock Kafka allows. */
export const SESSION_TIMEOUT = 6000;

/**
 * Registers a test for each transport. It gets a new place, and its cleanup.
 */
export function testOn(transports, name, body) {
  for (const transport of transports) {
    Deno.test(`${transport}: ${name}`, async () => {
      await using place = await newPlace(transport);
      await body(place);
    });
  }
}

export async function until(what, check, patience = 60_000) {
  for (const deadline = Date.now() + patience; Date.now() < deadline;) {
    const result = await check();
    if (result) return result;
    await sleep(20);
  }
  throw new Error(`Timed out waiting for ${what}`);
}

/** What a clone holds, with any changes that are not yet committed. */
export function copyProject(to) {
  const filter = (path) => !/^\/\.(git|cache)$/.test(path.slice(ROOT.length));
  cpSync(ROOT, to, { recursive: true, filter });
}

export const range = (n) => Array.from({ length: n }, (_, i) => i + 1);
export const greeting = (n) => `{"number":${n},"greeting":"Hello #${n}"}`;
export const header = (letter, name) => asText(letter.headers[name]);

/** `address` is for a broker of the test's own, which needs no tidying. */
export async function newPlace(transport, address) {
  const topic = throwawayName("test");
  const stack = new AsyncDisposableStack();
  const delaysUsed = new Set([1000, 2000, 4000]);
  let options = address;
  if (transport === "embedded") {
    const folder = await Deno.makeTempDir();
    stack.defer(() => Deno.remove(folder, { recursive: true }));
    options = { path: `${folder}/queue.db`, lease: 500 };
  } else if (!address) {
    options = transport === "rabbitmq"
      ? rabbitmqAddress()
      : { ...kafkaAddress(), consumer: { sessionTimeout: SESSION_TIMEOUT } };
    stack.defer(() => deleteTopic(transport, topic, [...delaysUsed]));
  }
  const broker = stack.use(await connectTo(transport, options));

  const place = {
    transport,
    topic,
    options,
    broker,
    stack,
    delaysUsed,
    [Symbol.asyncDispose]: () => stack.disposeAsync(),

    /** Sends in order, under one key. */
    async send(...bodies) {
      for (const body of bodies) {
        await broker.send(topic, { body: `${body}`, key: "k" });
      }
    },

    /**
     * Starts a receiver in this process. `seen` is what its handler was given.
     */
    async listen(handler = () => {}, more = {}) {
      const { delays = [200], via = broker, ...rest } = more;
      delays.forEach((delay) => delaysUsed.add(delay));
      const [stop, log, seen] = [new AbortController(), memoryLog(), []];
      const done = via.receive({
        topic,
        parse: text,
        delays,
        pause: 100,
        log,
        signal: stop.signal,
        handler(message) {
          seen.push({ ...message, at: Date.now() });
          return handler(message);
        },
        ...rest,
      });
      const ended = done.catch(() => {});
      stack.defer(() => (stop.abort(), ended));
      const receiver = {
        seen,
        done,
        lines: log.lines,
        bodies: () => seen.map(({ body }) => body),
        sees: (n) => until(`${n} deliveries`, () => seen.length >= n),
        logs: (pattern, n = 1) =>
          until(
            `${n} of ${pattern}`,
            () => log.lines.filter((line) => pattern.test(line)).length >= n,
          ).catch((error) => {
            throw new Error([error.message, ...log.lines.slice(-9)].join("\n"));
          }),
        stop: () => (stop.abort(), done),
      };
      await receiver.logs(/^waiting/);
      return receiver;
    },

    dlq: (more) => broker.deadLetters({ topic, log: memoryLog(), ...more }),

    /**
     * Everything in the DLQ, once it has `count` letters and has gone quiet.
     */
    async letters(count, more) {
      const [stop, log, letters] = [new AbortController(), memoryLog(), []];
      const done = place.dlq({ log, signal: stop.signal, ...more })
        .watch((letter) => letters.push(letter));
      try {
        const ready = () => log.lines.some((line) => /^waiting/.test(line));
        await until(
          `${count} letters`,
          () => ready() && letters.length >= count,
        );
        for (let shown = -1; shown < letters.length;) {
          shown = letters.length;
          await sleep(more?.quiet ?? 400);
        }
      } finally {
        stop.abort();
        await done;
      }
      return letters;
    },

    /** Starts a receiver in a process of its own, which can be killed. */
    worker(plan, onLine) {
      plan.delays?.forEach((delay) => delaysUsed.add(delay));
      const job = JSON.stringify({ transport, options, topic, ...plan });
      return stack.use(
        new Script(["run", "-A", "compose/tests/worker.js", job], { onLine }),
      );
    },

    /** Runs one of the eighteen tasks, such as "reject:dlq". */
    task(name, ...args) {
      const flags = ["--topic", topic, ...args];
      return stack.use(Script.task(`${transport}:${name}`, flags));
    },
  };
  return place;
}
