// SPDX-License-Identifier: MIT

// A subscription's own queue, across its sessions: whose it is, what binds it,
// and how many deliveries it allows.

import type { ChannelModel } from "amqplib";
import { errorText, type Log } from "../../report.ts";
import type { Binding, RabbitMqName } from "../../transport/rabbitmq-name.ts";
import { checkRabbitMqName } from "../../transport/rabbitmq-name.ts";
import {
  codeOf,
  NOT_FOUND,
  SetUpError,
  TIMEOUT_REMEDY,
  UnsafeQueueError,
} from "../client/errors.ts";
import { OUR_TRAITS, type Traits, traitsOf } from "../client/inspect.ts";
import {
  aside,
  find,
  provision,
  type Queue,
  sourceQueue,
} from "../client/queues.ts";

/** What RabbitMQ 4 gives a quorum queue that is given no limit. */
const DEFAULT_LIMIT = 20;

export class Source {
  readonly topic: string;
  readonly #bindings: readonly Binding[];
  readonly #givenLimit?: number;
  readonly #log: Log;
  /** As the last session found it. */
  #traits?: Traits;
  /** Whether a message has reached it through an exchange. */
  #isBound = false;

  constructor(name: RabbitMqName, log: Log) {
    checkRabbitMqName(name);
    const { topic, bindings = [], deliveryLimit } = name;
    this.topic = topic;
    this.#bindings = bindings.map((binding) => ({ ...binding }));
    this.#givenLimit = deliveryLimit;
    this.#log = log;
  }

  /** Makes sure of the source, its bindings and the queues that go with it. */
  async prepare(connection: ChannelModel, others: Queue[]): Promise<Traits> {
    const { topic } = this;
    for (const { exchange } of this.#bindings) {
      await checkExchange(connection, exchange);
    }
    const found = await find(connection, topic) &&
      await traitsOf(connection, topic);
    // A send may have made one of ours instead of someone else's.
    const replaced = found?.ours && this.#wasSurelyTheirs();
    if (!found || replaced) this.#checkMayBeRemade();

    await provision(
      connection,
      found ? others : [sourceQueue(topic), ...others],
    );
    if (!found) this.#logCreated();
    for (const { exchange, pattern } of this.#bindings) {
      await aside(connection, (c) => c.bindQueue(topic, exchange, pattern));
    }
    this.#traits = found ?? OUR_TRAITS;
    return this.#traits;
  }

  /** How often the source may take a message back, before it drops it. */
  limit({ type, arguments: args }: Traits): number {
    if (type === "classic") return Infinity;
    const declared = args?.["x-delivery-limit"];
    if (typeof declared !== "number") return this.#givenLimit ?? DEFAULT_LIMIT;
    // Between a policy and an argument, the smaller wins. -1 means no limit.
    const given = this.#givenLimit ?? Infinity;
    return declared < 0 ? given : Math.min(declared, given);
  }

  noteExchange(exchange: string | undefined): void {
    if (exchange) this.#isBound = true;
  }

  /** Throws the reason why RabbitMQ has cancelled our consumer. */
  async explainCancel(connection: ChannelModel): Promise<never> {
    if (await find(connection, this.topic)) {
      throw new Error(
        `RabbitMQ cancelled our consumer of ${this.topic}, which still ` +
          `exists. Unless it was moved or made anew, ${TIMEOUT_REMEDY}`,
      );
    }
    this.#checkMayBeRemade();
    throw new Error(`the queue ${this.topic} was deleted`);
  }

  /** Without the configure permission, our own looks like someone else's. */
  #wasSurelyTheirs(): boolean {
    if (!this.#traits || this.#traits.ours) return false;
    return this.#traits.type === "classic" || !!this.#traits.arguments;
  }

  /** A new queue would have no bindings, and we would wait on it for ever. */
  #checkMayBeRemade(): void {
    if (!this.#traits || this.#bindings.length > 0) return;
    if (this.#traits.ours && !this.#isBound) return;
    throw new UnsafeQueueError(
      `the queue ${this.topic} was deleted, and someone else had declared or ` +
        "bound it. Have it declared and bound again, or give the subscription " +
        "its bindings, so that it can restore them",
    );
  }

  #logCreated(): void {
    const line = `created the queue ${this.topic}`;
    if (!this.#traits) this.#log.info(line);
    else this.#log.warn(`${line} again, with no bindings but our own`);
  }
}

async function checkExchange(
  connection: ChannelModel,
  exchange: string,
): Promise<void> {
  try {
    await aside(connection, (channel) => channel.checkExchange(exchange));
  } catch (cause) {
    if (codeOf(cause) !== NOT_FOUND) throw cause;
    throw new SetUpError(
      `the exchange ${exchange} doesn't exist: check its name in bindings, ` +
        `or have it declared. ${errorText(cause)}`,
      { cause },
    );
  }
}
