// SPDX-License-Identifier: MIT

// Carries out a request, with the library's calls on dead letters.

import { stderr, stdout } from "node:process";
import type { Writable } from "node:stream";
import type { KafkaName } from "../kafka/transport.ts";
import { type Log, plainText } from "../report.ts";
import { letterJson, letterText } from "../text.ts";
import {
  type Counts,
  type DeadLetters,
  dlqOf,
  type LetterGroup,
  type Transport,
} from "../transport/contract.ts";
import { isIn, Tally } from "../transport/status.ts";
import { connectFor, contentsOf } from "./connect.ts";
import { Matches } from "./matches.ts";
import { ProgressLine } from "./progress.ts";
import type { Request } from "./request.ts";
import { logTo } from "./run.ts";
import { groupsText, statusText } from "./status-text.ts";

/** After a new letter, `watch` waits this long to say how many have matched. */
const [FIRST_COUNT_MS, NEXT_COUNT_MS] = [1000, 10_000];

export async function carryOut(
  request: Request,
  signal: AbortSignal,
): Promise<void> {
  const body = request.body
    ? await contentsOf("--body", request.body)
    : undefined;
  const broker = await connectFor(request);
  const verbs = new Verbs(broker, request, signal);
  try {
    await verbs[request.verb](body);
  } finally {
    verbs.progress.clear();
    await broker.close();
  }
}

class Verbs {
  readonly progress = new ProgressLine();
  readonly #broker: Transport<KafkaName>;
  readonly #request: Request;
  readonly #signal: AbortSignal;
  readonly #dlq: string;
  readonly #log: Log;
  #counts?: Counts;

  constructor(
    broker: Transport<KafkaName>,
    request: Request,
    signal: AbortSignal,
  ) {
    this.#broker = broker;
    this.#request = request;
    this.#signal = signal;
    this.#dlq = dlqOf(request.group ?? request.topic);
    // A report has the standard output to itself, so that it can be piped.
    const reports = request.verb === "status" || request.verb === "list";
    this.#log = logTo((line) => this.#print(line, reports ? stderr : stdout));
  }

  async status(): Promise<void> {
    const { json, broker } = this.#request;
    const names = { ...this.#request, dlq: this.#dlq };
    const print = (status: Counts, matches?: Matches): void => {
      const { matched, total } = matches ?? {};
      if (json) {
        this.#print(plainText(JSON.stringify({ ...status, matched, total })));
      } else this.#print(statusText(status, names, matches?.toString()));
    };
    const matches = new Matches(this.#request);
    const status = await this.#letters(matches).status(...matches.only)
      .catch((error) => {
        // RabbitMQ can count where it won't let us look, as in an alarm.
        if (this.#counts && broker === "rabbitmq") print(this.#counts);
        throw error;
      });
    print(status, matches.applies ? matches : undefined);
    if (json && stderr.isTTY) this.#log.info(`looked at ${this.#dlq}`);
  }

  async list(): Promise<void> {
    const { json } = this.#request;
    const matches = new Matches(this.#request);
    const letters = await this.#letters(matches).list(...matches.only);
    for (const each of letters) {
      this.#print(json ? letterJson(each) : letterText(each));
    }
    // A program gets nothing but JSON, even if it reads both streams.
    if (json && !stderr.isTTY) return;
    this.#log.info(`listed ${letters.length} from ${this.#dlq}`);
    this.#say(matches);
  }

  async watch(): Promise<void> {
    const matches = new Matches(this.#request);
    let timer: ReturnType<typeof setTimeout> | undefined;
    let hasSaid = false;
    const say = (): void => {
      [timer, hasSaid] = [undefined, true];
      if (matches.applies) this.#log.info(`${matches} so far`);
    };
    const onLetter = (): void => {
      timer ??= setTimeout(say, hasSaid ? NEXT_COUNT_MS : FIRST_COUNT_MS);
    };
    await this.#letters(matches, onLetter)
      .watch((letter) => this.#log.warn(letterText(letter)), ...matches.only)
      .finally(() => clearTimeout(timer));
    if (timer !== undefined || !hasSaid) say();
  }

  async replay(body?: Uint8Array): Promise<void> {
    const matches = new Matches(this.#request);
    if (body) Object.assign(matches.only[0]!, { body });
    await this.#letters(matches).replay(...matches.only);
    this.#say(matches);
  }

  async purge(): Promise<void> {
    const { error, all } = this.#request;
    let matches = new Matches(this.#request);
    if (error && !all) {
      const group = await this.#theOneGroup();
      // A letter of another group may come between that look and the purge.
      matches = new Matches(
        this.#request,
        (letter) => group !== undefined && isIn(group, letter),
      );
    }
    await this.#letters(matches).purge(...matches.only);
    this.#say(matches);
  }

  /** The group that the filter finds, if any. Several are shown, and refused. */
  async #theOneGroup(): Promise<LetterGroup | undefined> {
    const tally = new Tally();
    const matches = new Matches(this.#request, (letter) => {
      tally.add(letter);
      return false; // So that `list` keeps none in memory.
    });
    // Not `status`, which needs more permissions than a purge does.
    await this.#letters(matches).list(...matches.only);
    const groups = tally.groups();
    if (groups.length <= 1) return groups[0];
    for (const line of groupsText(groups)) this.#print(plainText(line));
    throw new Error(
      `purged nothing, as ${matches} in ${groups.length} groups: give ` +
        "--error one group's whole line, with its count, or add --all",
    );
  }

  #letters(
    matches: Matches,
    onLetter: (total: number) => void = this.progress.update,
  ): DeadLetters {
    const { topic, group, delays } = this.#request;
    return this.#broker.deadLetters({
      ...{ topic, group, delays, signal: this.#signal, log: this.#log },
      onProgress: (total) => onLetter(matches.total = total),
      onCounts: (counts) => this.#counts = counts,
    });
  }

  /** After Ctrl-C the counts are of a part, which must not pass for the whole. */
  #say(matches: Matches): void {
    if (matches.applies && !this.#signal.aborted) this.#log.info(`${matches}`);
  }

  #print(line: string, to: Writable = stdout): void {
    this.progress.clear();
    to.write(`${line}\n`);
  }
}
