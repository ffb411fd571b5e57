// SPDX-License-Identifier: MIT

// The calls on a dead-letter queue, each in a session of its own.

import type { ChannelModel } from "amqplib";
import { dlqOf, type Waiting } from "../../transport/contract.ts";
import {
  type LetterStore,
  missingNotice,
  runToEnd,
} from "../../transport/dead-letters.ts";
import type { Named } from "../../transport/options.ts";
import { stayConnected } from "../../transport/session.ts";
import type { Connection } from "../client/connection.ts";
import { DlqAccess } from "./access.ts";
import type { Task } from "./pass.ts";
import { DlqWatch } from "./watch.ts";
import { ReconnectingBroker } from "../client/errors.ts";
import { find, provision, sourceQueue } from "../client/queues.ts";
import { countWaiting } from "./waiting.ts";

export function letterStore(rabbit: Connection, named: Named): LetterStore {
  const { topic, delays, log, signal } = named;
  const dlq = dlqOf(topic);

  const watch: LetterStore["watch"] = (show) => {
    const broker = new ReconnectingBroker(rabbit.name);
    const notice = missingNotice({ dlq, log });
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
      if (!await access.ask(hasDlq(access.connection))) return;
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

  /** A queue may have no DLQ yet. A name that nobody uses is a slip. */
  async function hasDlq(connection: ChannelModel): Promise<boolean> {
    if (await find(connection, dlq)) return true;
    if (await find(connection, topic)) return false;
    throw new Error(`${rabbit.name} has no ${dlq}, and no queue ${topic}`);
  }

  async function provideSource(connection: ChannelModel): Promise<void> {
    if (await find(connection, topic)) return;
    await provision(connection, [sourceQueue(topic)]);
    log.info(`created the queue ${topic}`);
  }

  async function waiting(): Promise<Waiting[]> {
    let found: Waiting[] = [];
    await runToEnd(rabbit, signal, async (session) => {
      const access = await DlqAccess.open(rabbit, session, named);
      found = await access.ask(countWaiting(access.connection, topic, delays));
    });
    signal.throwIfAborted();
    return found;
  }

  return {
    ...named,
    dlq,
    watch,
    waiting,
    look: async (pass) => void await makePass({ pass }),
    remove: (pass, replayOf) => makePass({ pass, removes: true, replayOf }),
  };
}
