// SPDX-License-Identifier: MIT

// A throwaway topic on any transport, and ways to send to it and look at it.

import { cpSync } from "node:fs";
import { deleteTopic, throwawayName } from "../brokers/clients.ts";
import { BROKERS } from "../brokers/kinds.ts";
import {
  argumentsOf,
  type Line,
  Script,
  type ScriptOptions,
} from "../demo/script.ts";
import { ROOT } from "../paths.ts";
import type { KafkaName } from "../../lib/service/kafka/transport.ts";
import type { Handler } from "../../lib/service/actions.ts";
import {
  kafkaAddress,
  rabbitmqAddress,
} from "../../lib/service/command/address.ts";
import type {
  DeadLetters,
  Running,
  Subscription,
  Transport,
} from "../../lib/service/transport/contract.ts";
import { sleep } from "../../lib/service/transport/session.ts";
import { asText, type Envelope } from "../../lib/service/envelope.ts";
import { connectTo, type Kind, type Options } from "./connect.ts";
import { bytes, memoryLog, text } from "./fakes.ts";
import { Receiver, until } from "./receiver.ts";
import type { Plan } from "./worker.ts";

export { BROKERS, sleep, until };
export const TRANSPORTS: Kind[] = [...BROKERS, "embedded"];

/** Short, but no shorter than a stock Kafka allows. */
export const SESSION_TIMEOUT = 6000;

/**
 * Registers a test for each transport. It gets a new place, and its cleanup.
 */
export function testOn(
  transports: Kind[],
  name: string,
  body: (place: Place) => Promise<void>,
): void {
  for (const transport of transports) {
    // A test that hangs must fail by name, and not hold up the run for ever.
    Deno.test(`${transport}: ${name}`, { timeout: 300_000 }, async () => {
      await using place = await newPlace(transport);
      await body(place);
    });
  }
}

/** What a clone holds after set-up, with any changes not yet committed. */
export function copyProject(to: string): void {
  const filter = (path: string): boolean =>
    !/^\/\.(git|cache\/(?!std$)[^/]+)$/.test(path.slice(ROOT.length));
  cpSync(ROOT, to, { recursive: true, filter });
}

export const range = (n: number): number[] =>
  Array.from({ length: n }, (_, i) => i + 1);
export const greeting = (n: number): string =>
  `{"number":${n},"greeting":"Hello #${n}"}`;
export const header = (letter: Envelope, name: string): string =>
  asText(letter.headers[name]);
export const fail = (): Promise<never> => Promise.reject(new Error("boom"));

/** `address` is for a broker of the test's own, which needs no tidying. */
export async function newPlace(
  transport: Kind,
  address?: Options,
): Promise<Place> {
  const place = new Place(transport);
  const { stack, topic, delaysUsed } = place;
  if (address) place.options = address;
  else if (transport === "embedded") {
    place.options = { path: `${await place.folder()}/queue.db`, lease: 500 };
  } else {
    place.options = transport === "rabbitmq"
      ? rabbitmqAddress()
      : { ...kafkaAddress(), consumer: { sessionTimeout: SESSION_TIMEOUT } };
    stack.defer(() => deleteTopic(transport, topic, [...delaysUsed]));
  }
  place.broker = await place.connect();
  return place;
}

type More = Partial<Subscription<string> & KafkaName> & {
  via?: Transport<KafkaName>;
};

export class Place implements AsyncDisposable {
  readonly topic: string = throwawayName("test");
  readonly stack: AsyncDisposableStack = new AsyncDisposableStack();
  readonly delaysUsed: Set<number> = new Set([1000, 2000, 4000]);
  options: Options = {};
  broker!: Transport<KafkaName>;

  constructor(readonly transport: Kind) {}

  [Symbol.asyncDispose](): Promise<void> {
    return this.stack.disposeAsync();
  }

  /** Another connection, with these options changed. */
  async connect(more: Options = {}): Promise<Transport<KafkaName>> {
    return this.stack.use(
      await connectTo(this.transport, { ...this.options, ...more }),
    );
  }

  async folder(): Promise<string> {
    const folder = await Deno.makeTempDir();
    this.stack.defer(() => Deno.remove(folder, { recursive: true }));
    return folder;
  }

  /** Sends in order, under one key. */
  async send(...bodies: unknown[]): Promise<void> {
    for (const body of bodies) {
      await this.broker.send(this.topic, { body: `${body}`, key: "k" });
    }
  }

  /** Puts letters straight into the DLQ. Their ids and bodies are "1", "2"… */
  async fill(
    count: number,
    headers: Envelope["headers"] = {},
  ): Promise<string[]> {
    const { broker, topic } = this;
    const ids = range(count).map(String);
    for (let i = 0; i < count; i += 500) {
      await Promise.all(
        ids.slice(i, i + 500).map((id) =>
          broker.sendCopy(
            `${topic}.dlq`,
            { id, body: bytes(id), headers },
            topic,
          )
        ),
      );
    }
    return ids.sort();
  }

  /** Starts a receiver in this process, and waits until it is ready. */
  async listen(handler?: Handler<string>, more?: More): Promise<Receiver> {
    const receiver = this.start(handler, more);
    await receiver.logs(/^waiting/);
    return receiver;
  }

  start(handler: Handler<string> = () => {}, more: More = {}): Receiver {
    const { delays = [200], via = this.broker, ...rest } = more;
    for (const delay of delays) this.delaysUsed.add(delay);
    const defaults = { topic: this.topic, parse: text, delays, pause: 100 };
    return this.stack.use(new Receiver(via, { ...defaults, handler, ...rest }));
  }

  dlq(more?: Running & Partial<KafkaName>): DeadLetters {
    return this.broker.deadLetters({
      topic: this.topic,
      log: memoryLog(),
      ...more,
    });
  }

  /** What `watch` shows, once it has `count` letters and has gone quiet. */
  async letters(
    count: number,
    { quiet = 400, ...name }: Partial<KafkaName> & { quiet?: number } = {},
  ): Promise<Envelope[]> {
    const [stop, log] = [new AbortController(), memoryLog()];
    const letters: Envelope[] = [];
    const done = this.dlq({ log, signal: stop.signal, ...name })
      .watch((letter) => letters.push(letter));
    try {
      const ready = (): boolean => log.lines.some((l) => /^waiting/.test(l));
      await until(`${count} letters`, () => ready() && letters.length >= count);
      for (let shown = -1; shown < letters.length;) {
        shown = letters.length;
        await sleep(quiet);
      }
    } finally {
      stop.abort();
      await done;
    }
    return letters;
  }

  /** Starts a receiver in a process of its own, which can be killed. */
  worker(plan: Partial<Plan>, onLine?: (line: Line) => void): Script {
    for (const delay of plan.delays ?? []) this.delaysUsed.add(delay);
    const { transport, options, topic } = this;
    const job = JSON.stringify({ transport, options, topic, ...plan });
    const args = ["run", "-A", "compose/harness/worker.ts", job];
    return this.stack.use(new Script(args, { onLine }));
  }

  /** Runs one of the eighteen tasks, such as "reject:dlq". */
  task(name: string, ...args: string[]): Script {
    const flags = ["--topic", this.topic, ...args];
    const task = `${this.transport}:${name}`;
    return this.stack.use(Script.task(task, flags, { env: this.#env() }));
  }

  /**
   * Runs that task's script with no task in between, so that it can be killed.
   */
  script(name: string, args: string[] = [], more?: ScriptOptions): Script {
    const run = ["run", "-q", ...argumentsOf(`${this.transport}:${name}`)];
    const flags = ["--topic", this.topic, ...args];
    return this.stack.use(
      new Script([...run, ...flags], { ...more, env: this.#env() }),
    );
  }

  #env(): Record<string, string> {
    const { brokers, url } = this.options;
    return { KAFKA_BROKERS: `${brokers ?? ""}`, RABBITMQ_URL: `${url ?? ""}` };
  }
}
