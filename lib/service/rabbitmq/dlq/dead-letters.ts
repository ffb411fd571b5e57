// SPDX-License-Identifier: MIT

// The calls on a dead-letter queue, each in a session of its own.

import type { ChannelModel } from "amqplib";
import { type Counts, dlqOf } from "../../transport/contract.ts";
import { type LetterStore, runToEnd } from "../../transport/dead-letters.ts";
import { MissingDlqError, missingNotice } from "../../transport/missing-dlq.ts";
import type { Named } from "../../transport/options.ts";
import { noop, stayConnected } from "../../transport/session.ts";
import type { Connection } from "../client/connection.ts";
import { DlqAccess } from "./access.ts";
import type { Task } from "./pass.ts";
import { DlqWatch } from "./watch.ts";
import { ReconnectingBroker } from "../client/errors.ts";
import { find, provision, sourceQueue } from "../client/queues.ts";
import { countAround, countOf } from "./counts.ts";

export function letterStore(rabbit: Connection, named: Named): LetterStore {
  const { topic, delays, log, signal } = named;
  const dlq = dlqOf(topic);
  const missing = { broker: rabbit.name, topic, dlq };

  const watch: LetterStore["watch"] = (show) => {
    const broker = new ReconnectingBroker(rabbit.name);
    const notice = missingNotice(missing, log);
    return stayConnected(
      broker,
      { queue: dlq, log, signal },
      async (session) => {
        const access = await DlqAccess.open(rabbit, session, named);
        await new DlqWatch(session, access, named, show).start(notice);
        broker.hasWorked = true;
      },
    );
  };

  /** Resolves with how many letters it has removed. */
  async function makePass(task: Task): Promise<number> {
    let removed = 0;
    await runToEnd(rabbit, signal, async (session) => {
      const access = await DlqAccess.open(rabbit, session, named);
      await access.ask(needDlq(access.connection));
      const { pass, letters } = await access.ask(
        access.prepare(task, { knocks: !task.removes }),
      );
      if (task.replayOf && letters > 0) {
        await access.ask(provideSource(access.connection));
      }
      await session.work(() => pass.run().catch(session.lose));
      removed = pass.removed;
    });
    return removed;
  }

  async function needDlq(connection: ChannelModel): Promise<void> {
    if (!await find(connection, dlq)) throw new MissingDlqError(missing);
  }

  async function provideSource(connection: ChannelModel): Promise<void> {
    if (await find(connection, topic)) return;
    await provision(connection, [sourceQueue(topic)]);
    log.info(`created the queue ${topic}`);
  }

  async function ask<T>(
    question: (connection: ChannelModel) => Promise<T>,
  ): Promise<T> {
    let answer: T;
    await runToEnd(rabbit, signal, async (session) => {
      const access = await DlqAccess.open(rabbit, session, named);
      answer = await access.ask(question(access.connection));
    });
    signal.throwIfAborted();
    return answer!;
  }

  async function counts(): Promise<Counts> {
    const around = await ask(async (connection) => {
      await needDlq(connection);
      return await countAround(connection, topic, delays);
    });
    const queue = await ask((each) => countOf(each, dlq)).catch(noop);
    if (!queue || queue.consumerCount > 0) return around;
    return { ...around, letters: queue.messageCount };
  }

  return {
    ...named,
    dlq,
    watch,
    counts,
    look: async (pass) => void await makePass({ pass }),
    remove: (pass, replayOf) => makePass({ pass, removes: true, replayOf }),
  };
}
