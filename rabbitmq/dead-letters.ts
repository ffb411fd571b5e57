// SPDX-License-Identifier: MIT

// Looking into a dead-letter queue, and taking letters out of it.

import type { Channel } from "amqplib";
import { deadLettersIn, type Visit } from "../lib/dead-letters.ts";
import type { Envelope } from "../lib/pump.ts";
import { runToEnd, type Session, stayConnected } from "../lib/session.ts";
import {
  type DeadLetters,
  dlqOf,
  type Running,
  running,
} from "../lib/transport.ts";
import { sleep } from "../lib/wait.ts";
import { type Connection, incurable } from "./connection.ts";
import { consume, openChannel } from "./consumer.ts";
import { publishable, toEnvelope } from "./message.ts";
import { deadLetterQueue, declare, queue } from "./queues.ts";

const PAGE = 2000;

export function deadLetters(
  rabbit: Connection,
  { topic, ...rest }: Running & { topic: string },
): DeadLetters {
  const { log, signal } = running(rest);
  const source = queue(topic);
  const dlq = dlqOf(topic);

  // RabbitMQ can't browse. We take each letter and never ack it, so all of them
  // go back when we leave; until then nobody else can see them.
  function watch(show: (letter: Envelope) => void): Promise<void> {
    const { broker } = rabbit;
    const listener = { broker, queue: dlq, log, signal, incurable };
    return stayConnected(listener, async (session) => {
      const channel = await openChannel(rabbit, session);
      await claim(channel, session);
      await channel.prefetch(PAGE);
      let held = 0;
      // A consumer can hold only so many, so each full one gets a successor.
      const addConsumer = (): Promise<void> =>
        consume(channel, session, dlq, (message) => {
          show(toEnvelope(message));
          if (++held % PAGE === 0) addConsumer().catch(session.lose);
        });
      await addConsumer();
      session.ready();
    });
  }

  // A letter that stays is held until the end, and then goes back to its place.
  async function sweep(visit: Visit): Promise<void> {
    await runToEnd(async (session) => {
      const channel = await openChannel(rabbit, session);
      let left = await claim(channel, session);
      while (left-- > 0 && !session.signal.aborted) {
        await session.work(async () => {
          const message = await channel.get(dlq);
          if (!message) left = 0;
          else if (await visit(toEnvelope(message))) channel.ack(message);
        });
      }
    }, signal);
  }

  /** Resolves with the number of letters, once nobody else is holding any. */
  async function claim(channel: Channel, session: Session): Promise<number> {
    // A reader that has just closed takes a moment to let go.
    for (let tries = 0; tries < 10; tries++) {
      const { consumerCount, messageCount } = await declare(
        channel,
        deadLetterQueue(topic),
      );
      if (consumerCount === 0) return messageCount;
      await sleep(100, session.signal);
    }
    throw new Error(
      `close dlq first: another reader holds the letters in ${dlq}`,
    );
  }

  const sendBack = (letter: Envelope): Promise<void> =>
    rabbit.publish(source, publishable(letter));

  return deadLettersIn({ dlq, log, signal, watch, sweep, sendBack });
}
