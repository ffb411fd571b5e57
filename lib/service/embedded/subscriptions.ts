// SPDX-License-Identifier: MIT

// What the embedded queue makes of a broker's own options, so that a test can
// give it a service's subscription. It refuses what it would get wrong.

import { checkName, wrong } from "../transport/options.ts";
import {
  checkRabbitMqName,
  type RabbitMqName,
} from "../transport/rabbitmq-name.ts";
import type { Database } from "./database.ts";
import { Store } from "./store.ts";

/** It never drops a message, so `deliveryLimit` makes no difference. */
export interface EmbeddedName extends RabbitMqName {
  /** By default the topic. It names the DLQ, as on Kafka. */
  group?: string;
  /** With false, a new group is refused if its topic has messages already. */
  fromBeginning?: boolean;
}

/** Checks the options too. */
export function groupOf(name: EmbeddedName): string {
  const { topic, group = topic, fromBeginning = true } = name;
  checkName("group", group);
  if (typeof fromBeginning !== "boolean") {
    throw wrong("fromBeginning", "true or false", fromBeginning);
  }
  checkRabbitMqName(name);
  return group;
}

export class Subscriptions {
  readonly #db: Database;

  constructor(db: Database) {
    this.#db = db;
  }

  /** Notes a receiver's group and bindings, for good. */
  declare(name: EmbeddedName): void {
    const { topic, fromBeginning, bindings = [] } = name;
    const group = groupOf(name);
    this.#db.atomically(() => {
      const reader = "SELECT name FROM groups WHERE topic = ?";
      const [known] = this.#db.all(reader, topic);
      if (known && known.name !== group) {
        throw new Error(
          `the group ${known.name} reads ${topic}, so ${group} can't: the ` +
            "embedded queue delivers a message to one group only",
        );
      }
      const skips = !known && fromBeginning === false;
      if (skips && new Store(this.#db).end(topic) > 0) {
        throw new Error(
          `fromBeginning: false would skip what is in ${topic}, and the ` +
            "embedded queue can't: start the receiver before you send",
        );
      }
      this.has(group, topic); // It throws for a second topic.
      this.#db.run("REPLACE INTO groups VALUES (?, ?)", group, topic);
      for (const { exchange, pattern } of bindings) {
        const bind = "INSERT OR IGNORE INTO bindings VALUES (?, ?, ?)";
        this.#db.run(bind, exchange, pattern, topic);
      }
    });
  }

  /** Whether the group is known. It throws if that reads another topic. */
  has(group: string, topic: string): boolean {
    const sql = "SELECT topic FROM groups WHERE name = ?";
    const [known] = this.#db.all(sql, group);
    if ((known?.topic ?? topic) === topic) return known !== undefined;
    throw new Error(
      `the group ${group} reads ${known.topic}, and not ${topic}: ` +
        "give each topic a group of its own",
    );
  }

  /** For a group that has letters, though no receiver has declared it. */
  note(group: string): void {
    this.#db.run("INSERT OR IGNORE INTO groups (name) VALUES (?)", group);
  }

  /** The topics that get a message. Every exchange is a topic exchange. */
  route(exchange: string, routingKey: string): string[] {
    if (exchange === "") return [routingKey];
    const sql = "SELECT pattern, topic FROM bindings WHERE exchange = ?";
    const topics = this.#db.all(sql, exchange)
      .filter(({ pattern }) => matches(String(pattern), routingKey))
      .map(({ topic }) => String(topic));
    return [...new Set(topics)];
  }
}

/** In a pattern, `*` stands for one word, and `#` for any number of them. */
function matches(pattern: string, routingKey: string): boolean {
  const words = wordsOf(routingKey);
  // How many of the key's words the pattern so far can stand for.
  let counts = [0];
  for (const part of wordsOf(pattern)) {
    if (part === "#") {
      counts = [...words.keys(), words.length].filter((n) => n >= counts[0]);
    } else {
      const fits = (n: number): boolean => part === "*" || part === words[n];
      counts = counts.filter(fits).map((n) => n + 1);
    }
  }
  return counts.includes(words.length);
}

function wordsOf(text: string): string[] {
  return text === "" ? [] : text.split(".");
}
