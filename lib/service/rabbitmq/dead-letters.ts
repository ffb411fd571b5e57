// SPDX-License-Identifier: MIT

// Looking into a dead-letter queue, and taking letters out of it.

import type { Message } from "amqplib";
import type { Envelope } from "../pump.ts";
import { dlqOf, type Waiting } from "../transport/contract.ts";
import {
  type LetterStore,
  missingNotice,
  runToEnd,
} from "../transport/dead-letters.ts";
import type { Named } from "../transport/options.ts";
import { sleep, stayConnected } from "../transport/session.ts";
import { Browser } from "./browser.ts";
import type { Connection } from "./connection.ts";
import { letterOf, withRoute } from "./letter.ts";
import { find, sourceQueue } from "./queues.ts";
import { countWaiting } from "./waiting.ts";

const IN_HAND = 10;

export function letterStore(rabbit: Connection, named: Named): LetterStore {
  const { topic, log, signal } = named;
  const dlq = dlqOf(topic);

  function watch(show: (letter: Envelope) => Promise<void>): Promise<void> {
    rabbit.checkOpen();
    const notice = missingNotice({ dlq, log });
    return stayConnected(
      rabbit,
      { queue: dlq, log, signal },
      async (session) => {
        const { connection, channel } = await rabbit.consumer(session);
        const browser = new Browser(rabbit, session, channel, topic);
        let count = await find(connection, dlq) && await browser.claim();
        async function follow(): Promise<void> {
          while (count === undefined) {
            notice();
            await sleep(250, session.signal);
            if (session.signal.aborted) return;
            count = await find(connection, dlq) && await browser.claim();
          }
          for await (const message of browser.letters(count, true)) {
            await session.work(() => show(letterOf(topic, message)));
          }
        }
        session.work(() => follow().catch(session.lose));
      },
    );
  }

  /** Gives `use` the letters that are there now. */
  function browse(
    use: (letters: AsyncIterable<Message>, browser: Browser) => Promise<void>,
  ): Promise<void> {
    rabbit.checkOpen();
    return runToEnd(rabbit, signal, async (session) => {
      const { connection, channel } = await rabbit.consumer(session);
      if (!await find(connection, dlq)) {
        // A queue may have no DLQ yet. A name that nobody uses is a slip.
        if (await find(connection, topic)) return;
        throw new Error(`${rabbit.name} has no ${dlq}, and no queue ${topic}`);
      }
      const browser = new Browser(rabbit, session, channel, topic);
      await session.work(async () =>
        use(browser.letters(await browser.claim()), browser)
      );
    });
  }

  const look: LetterStore["look"] = (pass) =>
    browse(async (letters) => {
      for await (const message of letters) {
        await pass.choose(letterOf(topic, message));
      }
    });

  const remove: LetterStore["remove"] = async (pass, replayOf) => {
    let count = 0;
    await browse(async (letters, browser) => {
      const hand: Promise<void>[] = [];
      const failures: unknown[] = [];
      async function settle(message: Message, letter: Envelope): Promise<void> {
        if (replayOf) {
          await rabbit.store(sourceQueue(topic), withRoute(replayOf(letter)));
        }
        browser.ack(message);
        count++;
      }
      try {
        for await (const message of letters) {
          const letter = letterOf(topic, message);
          if (!await pass.choose(letter)) continue;
          hand.push(
            settle(message, letter).catch((e) => void failures.push(e)),
          );
          if (hand.length >= IN_HAND) await hand.shift();
          if (failures.length > 0) break;
        }
      } finally {
        await Promise.all(hand);
      }
      if (failures.length > 0) throw failures[0];
    });
    return count;
  };

  async function waiting(): Promise<Waiting[]> {
    let found: Waiting[] = [];
    await runToEnd(rabbit, signal, async (session) => {
      const { connection } = await rabbit.consumer(session);
      found = await countWaiting(connection, topic, named.delays);
    });
    signal.throwIfAborted();
    return found;
  }

  return { ...named, dlq, watch, look, remove, waiting };
}
