// SPDX-License-Identifier: MIT

// What ack, reject, defer and don't-ack mean with no broker: a durable queue in
// one SQLite file. In memory, it stands in for a broker in a service's tests.

// deno-lint-ignore-file require-await -- SQLite is synchronous.

import { setImmediate as breathe } from "node:timers/promises";
import { asText, countIn, type Envelope } from "../envelope.ts";
import { dlqOf, type Transport } from "../transport/contract.ts";
import { transportOn } from "../transport/driver.ts";
import type { Job } from "../transport/lanes.ts";
import { checkOptions, checkWhole } from "../transport/options.ts";
import type { Receiver } from "../transport/receiver.ts";
import type { Session } from "../transport/session.ts";
import type { Database } from "./database.ts";
import { letterStore } from "./dead-letters.ts";
import { asOn, type Broker, originOn } from "./double.ts";
import { openQueueFile } from "./layout.ts";
import { Lease } from "./lease.ts";
import { poll, Store } from "./store.ts";
import { type EmbeddedName, groupOf, Subscriptions } from "./subscriptions.ts";

export type { EmbeddedName };

export interface EmbeddedOptions {
  /** The file, which is created if need be, or ":memory:". */
  path: string;
  /** How long a killed receiver keeps its topic from others. Default: 5 s. */
  lease?: number;
}

const KIND = "the embedded queue";
/** How many unsettled messages a receiver knows of. It keeps no bodies. */
const MAX_UNSETTLED = 10_000;

export async function connect(
  options: EmbeddedOptions,
): Promise<Transport<EmbeddedName>> {
  checkOptions("connect", options, ["path", "lease"]);
  const { path, lease = 5000 } = options;
  checkWhole("lease", lease, 100);
  const db = await openQueueFile(path);
  const [store, subscriptions] = [new Store(db), new Subscriptions(db)];
  const isDouble = path === ":memory:";
  function brokerOf({ group }: EmbeddedName): Broker | undefined {
    if (isDouble) return group === undefined ? "RabbitMQ" : "Kafka";
  }

  async function put(exchange: string, key: string, envelope: Envelope) {
    // A receiver that has just been started goes first. And a loop of sends
    // would otherwise never notice Ctrl-C.
    await breathe();
    const topics = subscriptions.route(exchange, key);
    if (topics.length === 0) {
      throw new Error(
        `no queue is bound to ${exchange} for the routing key ${key}`,
      );
    }
    const stamped = isDouble
      ? { ...envelope, timestamp: Date.now() }
      : envelope;
    db.atomically(() => {
      for (const topic of topics) store.add(topic, { ...stamped, sent: true });
    });
  }

  return transportOn<EmbeddedName>({
    kind: KIND,
    send: (topic, envelope) => put("", topic, envelope),
    sendCopy: (topic, copy) => put("", topic, copy),
    publish: (exchange, routingKey, envelope) =>
      put(exchange, routingKey, { ...envelope, exchange, routingKey }),
    async receive(receiver, name) {
      subscriptions.declare(name);
      const broker = { name: KIND, incurable: () => undefined };
      await receiver.stayConnected(broker, async (session) => {
        const own = new Lease(db, name.topic, lease, session);
        const reader = { group: groupOf(name), broker: brokerOf(name) };
        session.work(() => feed(db, own, session, receiver, reader));
      });
    },
    letters: (of, name) => letterStore(db, of, groupOf(name), brokerOf(name)),
    close: async () => db.close(),
  });
}

/** Gives the topic's messages to the lanes, while this receiver is active. */
async function feed<T>(
  db: Database,
  lease: Lease,
  session: Session,
  receiver: Receiver<T>,
  { group, broker }: { group: string; broker?: Broker },
): Promise<void> {
  const { topic, concurrency } = receiver.subscription;
  const store = new Store(db);
  const lanes = receiver.lanes(session);
  const unsettled = new Set<number>();
  let last = 0;

  const jobFor = (seq: number): Job => async (redeliveries, signal, wait) => {
    if (!lease.isActive()) return false;
    const stored = store.read(seq);
    if (!stored) return unsettled.delete(seq);
    const { sent, delay: _, ...message } = stored;
    const envelope = asOn(broker, topic, message);
    if (broker === "RabbitMQ") envelope.deliveries = 1;
    // Our headers count only on our own copies: others may forward them.
    const own = !sent &&
      asText(envelope.headers.OriginalTopic ?? topic) === topic;
    return await receiver.deliver({
      envelope,
      handledCount: own ? countIn(envelope.headers.HandledCount) : 0,
      redeliveries,
      wait,
      origin: own
        ? undefined
        : { ...originOn(broker, envelope, seq), ReplayCount: undefined },
      ack() {
        store.remove(seq);
        unsettled.delete(seq);
      },
      copyToDlq: async (copy) => store.add(dlqOf(group), copy),
      copyToWaitQueue: async (copy, delay) => store.defer(topic, copy, delay),
    }, signal);
  };

  await poll(session.signal, () => {
    if (!lease.isActive() || unsettled.size >= MAX_UNSETTLED) return false;
    store.lineUp(topic);
    const row = store.after(topic, last);
    if (!row) return false;
    last = row.seq;
    unsettled.add(last);
    // As on Kafka: above a concurrency of 1, only each key stays in order.
    lanes.add(concurrency === 1 ? topic : row.key, jobFor(last));
    return true;
  });
}
