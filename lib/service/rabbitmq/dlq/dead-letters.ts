// SPDX-License-Identifier: MIT

// The calls on a dead-letter queue, each in a session of its own.

import type { ChannelModel } from "amqplib";
import { type Counts, dlqOf } from "../../transport/contract.ts";
import { type LetterStore, runToEnd } from "../../transport/dead-letters.ts";
import { MissingDlqError, missingNotice } from "../../transport/missing-dlq.ts";
import type { Named } from "../../transport/options.ts";
import {
  noop,
  type Session,
  sleep,
  stayConnected,
} from "../../transport/session.ts";
import type { Connection } from "../client/connection.ts";
import { ReconnectingBroker } from "../client/errors.ts";
import { againIfNoClassic } from "../client/exclusive.ts";
import { typeOf } from "../client/inspect.ts";
import type { Link } from "../client/link.ts";
import { find } from "../client/queues.ts";
import { type Access, ask } from "./access.ts";
import { countAround, countOf, explainNoLeader } from "./counts.ts";
import { DlqLock } from "./lock.ts";
import { makePass, type Task } from "./pass.ts";
import { startWatch } from "./watch.ts";

export function letterStore(rabbit: Connection, named: Named): LetterStore {
  const { topic, delays, log, signal } = named;
  const dlq = dlqOf(topic);
  const missing = { broker: rabbit.name, topic, dlq };

  const connect = async (session: Session): Promise<ChannelModel> =>
    (await rabbit.linkFor(session)).opened;

  async function accessTo(
    session: Session,
    connection: ChannelModel,
  ): Promise<Access> {
    let link: Link | undefined;
    // RabbitMQ may close it over a note to a lock that is just being deleted.
    async function publishing(): Promise<Link> {
      if (!link || link.signal.aborted) link = rabbit.dialFor(session);
      await link.opened;
      return link;
    }
    const type = await typeOf(connection, dlq);
    await countOf(connection, dlq); // With no leader, the lock may hang.
    return { topic, dlq, type, log, session, connection, publishing };
  }

  /** Runs a job that has an end, on a DLQ that exists. */
  function run(
    job: (session: Session, connection: ChannelModel) => Promise<unknown>,
  ): Promise<void> {
    async function open(session: Session): Promise<void> {
      const connection = await connect(session);
      if (!await find(connection, dlq)) throw new MissingDlqError(missing);
      await job(session, connection);
    }
    const start = (session: Session) => ask(session, open(session));
    return againIfNoClassic(() => runToEnd(rabbit, signal, start))
      .catch(explainNoLeader);
  }

  /** Resolves with how many letters it has removed. */
  async function carryOut(task: Task): Promise<number> {
    let removed = 0;
    await run(async (session, connection) => {
      const access = await accessTo(session, connection);
      const lock = new DlqLock(access);
      await session.work(async () => {
        removed = await makePass(access, lock, task);
      });
    });
    return removed;
  }

  async function counts(): Promise<Counts> {
    let counts!: Counts;
    await run(async (_, connection) => {
      counts = await countAround(connection, topic, delays);
    });
    // On a connection of its own, since a DLQ with no leader closes that.
    await run(async (_, connection) => {
      const queue = await countOf(connection, dlq);
      if (queue?.consumerCount === 0) counts.letters = queue.messageCount;
    }).catch(noop);
    signal.throwIfAborted();
    return counts;
  }

  async function length(): Promise<number> {
    let letters!: number;
    await run(async (session, connection) => {
      letters = await new DlqLock(await accessTo(session, connection)).length();
    });
    signal.throwIfAborted();
    return letters;
  }

  const watch: LetterStore["watch"] = (show, onRestart) => {
    const broker = new ReconnectingBroker(rabbit.name);
    const notice = missingNotice(missing, log);
    async function open(session: Session): Promise<void> {
      const connection = await connect(session);
      while (!await find(connection, dlq)) {
        const slip = notice();
        if (slip) return session.fail(slip);
        session.announce();
        await sleep(250, session.signal);
        session.signal.throwIfAborted();
      }
      onRestart();
      await startWatch(await accessTo(session, connection), show);
      broker.hasWorked = true;
    }
    const listener = { queue: dlq, log, signal };
    const start = (session: Session) => ask(session, open(session));
    return againIfNoClassic(() => stayConnected(broker, listener, start));
  };

  return {
    ...named,
    dlq,
    watch,
    counts,
    length,
    look: async (pass) => void await carryOut(pass),
    remove: (pass, replayOf) => carryOut({ ...pass, removes: true, replayOf }),
  };
}
