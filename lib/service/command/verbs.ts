// SPDX-License-Identifier: MIT

// Carries out a request, with the library's calls on dead letters.

import { stderr, stdout } from "node:process";
import type { Writable } from "node:stream";
import type { Envelope } from "../envelope.ts";
import type { KafkaName } from "../kafka/transport.ts";
import type { DeadLetter } from "../our-headers.ts";
import { type Log, plainText } from "../report.ts";
import { letterJson, letterText } from "../text.ts";
import {
  type Counts,
  type DeadLetters,
  dlqOf,
  type LetterGroup,
  type Matches,
  type Transport,
} from "../transport/contract.ts";
import { noLetterHas } from "../transport/pass.ts";
import { isIn, Tally } from "../transport/status.ts";
import { connectFor, contentsOf } from "./connect.ts";
import { errorFilter } from "./error-filter.ts";
import { ProgressLine } from "./progress.ts";
import { onlyOf, type Request } from "./request.ts";
import { logTo } from "./run.ts";
import { groupsText, matchesText, statusText } from "./status-text.ts";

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

export class Verbs {
  readonly progress = new ProgressLine();
  readonly #broker: Transport<KafkaName>;
  readonly #request: Request;
  readonly #signal: AbortSignal;
  readonly #dlq: string;
  readonly #log: Log;
  #counts?: Counts;
  /** What the latest call has found, if it has a filter. */
  #matches?: Matches;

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
    if (request.assumed) this.#log.info(request.assumed);
  }

  async status(): Promise<void> {
    const { json, counts, broker } = this.#request;
    const names = { ...this.#request, dlq: this.#dlq };
    const print = (status: Counts, matches?: Matches): void => {
      const { matched, total } = matches ?? {};
      if (json) {
        this.#print(plainText(JSON.stringify({ ...status, matched, total })));
      } else this.#print(statusText(status, names, matches));
    };
    const letters = this.#letters();
    const asking = counts
      ? letters.counts()
      : letters.status(...onlyOf(this.#request));
    const status = await asking.catch((error) => {
      // RabbitMQ can count where it won't let us look, as in an alarm.
      if (this.#counts && broker === "rabbitmq") print(this.#counts);
      throw error;
    });
    print(status, this.#matches);
    if (json && stderr.isTTY) this.#log.info(`looked at ${this.#dlq}`);
    this.#checkEveryId();
  }

  async list(): Promise<void> {
    const { json } = this.#request;
    const letters = await this.#letters().list(...onlyOf(this.#request));
    for (const each of letters) {
      this.#print(json ? letterJson(each) : letterText(each));
    }
    this.#checkEveryId();
    // A program gets nothing but JSON, even if it reads both streams.
    if (json && !stderr.isTTY) return;
    this.#log.info(`listed ${letters.length} from ${this.#dlq}`);
    this.#say();
  }

  async watch(): Promise<void> {
    let timer: ReturnType<typeof setTimeout> | undefined;
    let hasSaid = false;
    const say = (): void => {
      [timer, hasSaid] = [undefined, true];
      if (this.#matches) this.#log.info(`${matchesText(this.#matches)} so far`);
    };
    const onLetter = (): void => {
      timer ??= setTimeout(say, hasSaid ? NEXT_COUNT_MS : FIRST_COUNT_MS);
    };
    const show = (letter: Envelope): void => this.#log.warn(letterText(letter));
    await this.#letters(onLetter).watch(show, ...onlyOf(this.#request))
      .finally(() => clearTimeout(timer));
    if (timer !== undefined || !hasSaid) say();
  }

  async replay(body?: Uint8Array): Promise<void> {
    const only = onlyOf(this.#request);
    if (body) only[0]!.body = body;
    await this.#letters().replay(...only);
    this.#say();
  }

  async purge(): Promise<void> {
    const { error, all } = this.#request;
    const only = onlyOf(this.#request);
    if (error && !all) {
      const group = await this.#theOneGroup(error);
      const matches = only[0]!.where!;
      // A letter of another group may come between that look and the purge.
      only[0]!.where = (letter) =>
        group && isIn(group, letter) && matches(letter);
    }
    await this.#letters().purge(...only);
    this.#say();
  }

  /** The group that the filter finds, if any. More are shown, and refused. */
  async #theOneGroup(typed: string): Promise<LetterGroup | undefined> {
    const [only] = onlyOf(this.#request);
    const tally = new Tally();
    const matchesWithNoStar = errorFilter(typed, (error) => error);
    let isStarTyped = false;
    function where(letter: DeadLetter): false {
      if (!only!.where!(letter)) return false;
      tally.add(letter);
      isStarTyped ||= typed.includes("*") && !matchesWithNoStar(letter);
      return false; // So that `list` keeps none in memory.
    }
    // Not `status`, which needs more permissions than a purge does.
    await this.#letters().list({ ...only, where });
    const groups = tally.groups();
    const refusal = refusalOf(groups, tally.hasFolded, isStarTyped && typed);
    if (!refusal) return groups[0];
    for (const line of groupsText(groups)) this.#print(plainText(line));
    const found = matchesText({ ...this.#matches!, matched: tally.letters });
    throw new Error(`purged nothing, as ${found}${refusal}, or add --all`);
  }

  #letters(onProgress = this.progress.update): DeadLetters {
    const { topic, group, delays } = this.#request;
    return this.#broker.deadLetters({
      ...{ topic, group, delays, signal: this.#signal, log: this.#log },
      onProgress,
      onCounts: (counts) => this.#counts = counts,
      onMatches: (matches) => this.#matches = matches,
    });
  }

  /** A look for one id shows by itself that it found nothing. */
  #checkEveryId(): void {
    const { id = [], reason, error, since, until } = this.#request;
    if (id.length < 2 || this.#matches!.missing.size === 0) return;
    const hasCondition = Boolean(reason || error || since || until);
    throw noLetterHas(this.#dlq, this.#matches!, hasCondition);
  }

  /** After Ctrl-C the counts are of a part, which must not pass for the whole. */
  #say(): void {
    if (!this.#matches || this.#signal.aborted) return;
    this.#log.info(matchesText(this.#matches));
  }

  #print(line: string, to: Writable = stdout): void {
    this.progress.clear();
    to.write(`${line}\n`);
  }
}

/** `starred` is what was typed, if a `*` in it stood for numbers. */
function refusalOf(
  groups: LetterGroup[],
  hasFolded: boolean,
  starred: string | false,
): string | undefined {
  if (groups.length > 1) {
    return ` in ${groups.length} groups: give --error one group's whole line, with its count`;
  }
  if (!hasFolded) return;
  if (!starred) return ", with several numbers at *: give more of the error";
  // A line from a filtered look has a * that also covers other letters.
  const pasted = starred.match(/^([\d,]+) +\S+: /)?.[1].replaceAll(",", "");
  if (groups[0].count > Number(pasted)) {
    return `, and that line counts only ${pasted}: give the earlier filter`;
  }
}
