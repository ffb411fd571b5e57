// SPDX-License-Identifier: MIT

// What the operator asks for, checked before any broker hears of it.

import type { Replay } from "../transport/contract.ts";
import { type Period, periodOf } from "../transport/period.ts";
import { asUsage, UsageError } from "./address.ts";
import { errorFilter } from "./error-filter.ts";
import type { Flags } from "./flags.ts";

export const BROKERS = ["kafka", "rabbitmq"] as const;
export const VERBS = ["status", "list", "watch", "replay", "purge"] as const;
const FILTERS = ["id", "reason", "error", "since", "until", "limit"] as const;

/** Its times are read once, so that an age means the same to every call. */
export interface Request extends Omit<Flags, keyof Period>, Period {
  broker: typeof BROKERS[number];
  verb: typeof VERBS[number];
  topic: string;
}

export function requestOf(words: string[], flags: Flags): Request {
  const [broker, verb, topic] = words;
  if (broker === "embedded") {
    throw new UsageError("for the embedded queue, call deadLetters() in code");
  }
  const { since: _since, until: _until, ...others } = flags;
  const request = {
    ...others,
    ...asUsage(() => periodOf(flags)),
    broker: oneOf("the broker", broker, BROKERS),
    verb: oneOf("the verb", verb, VERBS),
    topic: topic?.trim(),
  };
  if (!request.topic) throw new UsageError("name the topic: see --help");
  if (words.length > 3) {
    throw new UsageError(`unknown argument ${words[3]}: see --help`);
  }
  checkFlags(request);
  return request;
}

function oneOf<T extends string>(
  what: string,
  word: string | undefined,
  choices: readonly T[],
): T {
  const choice = choices.find((each) => each === word?.toLowerCase());
  if (choice) return choice;
  const got = word === undefined ? "see --help" : `got "${word}"`;
  throw new UsageError(`${what} must be one of ${choices.join(", ")}: ${got}`);
}

function checkFlags(request: Request): void {
  const { broker, verb, id, error, all } = request;
  function only(flag: keyof Flags, fits: boolean, what: string): void {
    if (request[flag] && !fits) {
      throw new UsageError(`--${flag} is for ${what}`);
    }
  }
  only("group", broker === "kafka", "Kafka");
  only("json", verb === "status" || verb === "list", "status and list");
  only(
    "delays",
    verb === "status" && broker === "rabbitmq",
    "status on RabbitMQ",
  );
  only("body", verb === "replay" && id?.length === 1, "replay with one --id");
  only("rate", verb === "replay", "replay");
  const filtered = hasFilter(request);
  only("counts", verb === "status" && !filtered, "status with no filter");
  const mayTakeAll = verb === "purge" && (!filtered || error !== undefined);
  only("all", mayTakeAll, "purge with no filter, or with --error");
  if (verb === "purge" && !filtered && !all) {
    const filters = FILTERS.map((name) => `--${name}`).join(", ");
    throw new UsageError(
      `purge needs one of ${filters}; or --all, for every letter`,
    );
  }
}

export function hasFilter(given: Flags | Request): boolean {
  return FILTERS.some((name) => given[name] !== undefined);
}

/** The call's arguments: none at all, if it is to take every letter. */
export function onlyOf(request: Partial<Request>): [Replay] | [] {
  const { id, since, until, limit, rate, reason, error } = request;
  const given = Object.entries({ id, since, until, limit, rate })
    .filter(([, value]) => value !== undefined);
  const only: Replay = Object.fromEntries(given);
  if (reason || error) {
    const hasError = error ? errorFilter(error) : () => true;
    only.where = (letter) =>
      (!reason || letter.headers.RejectionReason === reason) &&
      hasError(letter);
  }
  return Object.keys(only).length > 0 ? [only] : [];
}
