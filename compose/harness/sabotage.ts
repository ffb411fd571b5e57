// SPDX-License-Identifier: MIT

// Ways to make a queue refuse a copy, or vanish.

import { Buffer } from "node:buffer";
import { DatabaseSync } from "node:sqlite";
import type { Broker } from "../brokers/kinds.ts";
import type { Kind } from "./connect.ts";
import type { Place } from "./place.ts";
import { rawKafka, rawRabbit } from "./raw.ts";

type Cure = () => unknown;

/** Each makes a queue refuse writes, and returns the cure. */
export const REFUSE: Record<
  Kind,
  (place: Place, queue: string) => Cure | Promise<Cure>
> = {
  async kafka(place, queue) {
    const raw = await rawKafka(place);
    await raw.configure(queue, "max.message.bytes", "20");
    return () => raw.configure(queue, "max.message.bytes", "100000");
  },
  // A full classic queue takes its place. Deleting that would be no cure, for
  // RabbitMQ confirms a copy that is on its way to a queue as it is deleted.
  async rabbitmq(place, queue) {
    const [channel, maxLength] = [await rawRabbit(place), 10];
    await channel.deleteQueue(queue);
    await channel.assertQueue(queue, { maxLength, overflow: "reject-publish" });
    for (let n = 0; n < maxLength; n++) channel.sendToQueue(queue, Buffer.of());
    await channel.waitForConfirms();
    return () => channel.purgeQueue(queue);
  },
  embedded(place) {
    const db = place.stack.use(new DatabaseSync(place.options.path!));
    db.exec(`CREATE TRIGGER refuse BEFORE INSERT ON messages
      WHEN new.envelope LIKE '%HandledCount%'
      BEGIN SELECT raise(FAIL, 'full'); END`);
    return () => db.exec("DROP TRIGGER refuse");
  },
};

/** What is on its way to the queue goes with it, so let that land first. */
export const DELETE: Record<
  Broker,
  (place: Place, queue: string) => Promise<unknown>
> = {
  async kafka(place, topic) {
    const raw = await rawKafka(place);
    await raw.admin.deleteTopics({ topics: [topic] });
    // The broker takes writes until it hears of the deletion. It hears of
    // topics in order, so it has heard once it serves a later one.
    await raw.create(`${place.topic}.${crypto.randomUUID()}`);
  },
  rabbitmq: async (place, queue) => (await rawRabbit(place)).deleteQueue(queue),
};
