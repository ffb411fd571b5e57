// SPDX-License-Identifier: MIT

// The rules of the calls on dead letters, which are the same on every broker.

import type { Envelope } from "../pump.ts";
import { clone, countIn } from "../envelope.ts";
import { plainText } from "../report.ts";
import type { Counts, DeadLetters, Only, Progress } from "./contract.ts";
import {
  bytesOf,
  checkFunctions,
  checkOptions,
  checkWhole,
  type Named,
  wrong,
} from "./options.ts";
import { type Broker, Session } from "./session.ts";
import { Tally } from "./status.ts";

const MAX_REPLAYS = 5;

/** Whether it has been replayed so often that only its id will do so again. */
export const needsItsId = ({ headers }: Envelope): boolean =>
  countIn(headers.ReplayCount) >= MAX_REPLAYS;

/** One walk along the letters that were there when it began, oldest first. */
export interface Pass {
  /** How many letters it wants at most. */
  limit: number;
  /** Whether it has an id or a condition, which a letter may fail. */
  filtered: boolean;
  /** Says whether the letter is to leave the DLQ. Await each before the next. */
  choose(letter: Envelope): Promise<boolean>;
  /** Once this is true, `choose` need see no more. */
  enough(): boolean;
}

/** The part that each broker does in its own way. */
export interface LetterStore extends Named {
  dlq: string;
  /** Shows every letter, and each new one, until the signal aborts. */
  watch(show: (letter: Envelope) => Promise<void>): Promise<void>;
  /** Makes a pass that chooses none. */
  look(pass: Pass): Promise<void>;
  /**
   * Removes the letters that the pass chooses, and resolves with how many. With
   * `replayOf`, each is first stored where only this subscription reads.
   */
  remove(
    pass: Pass,
    replayOf?: (letter: Envelope) => Envelope,
  ): Promise<number>;
  /** Counts without reading a letter, so it works where a look may not. */
  counts(): Promise<Counts>;
}

/** Runs one call on a store of its own. `stop` aborts that store's signal. */
export type WithStore = <R>(
  call: (store: LetterStore, stop: () => void) => Promise<R>,
) => Promise<R>;

type Chosen = Only & Progress & { body?: Uint8Array };

export function deadLettersIn(
  withStore: WithStore,
  { onProgress, onCounts }: Progress,
): DeadLetters {
  const chosenBy = (call: string, given: unknown[]): Chosen => ({
    ...checkedOnly(call, given),
    onProgress,
  });

  async function look(
    store: LetterStore,
    only: Only,
    visit: (letter: Envelope) => void,
  ): Promise<void> {
    await store.look(passFor(only, showTo(visit)));
    store.signal.throwIfAborted(); // A part must not pass for the whole.
  }

  return {
    async status(...given) {
      const only = chosenBy("status", given);
      return await withStore(async (store) => {
        const counts = await store.counts();
        counts.waiting.sort((a, b) => a.delay - b.delay);
        onCounts?.(counts);
        const tally = new Tally();
        await look(store, only, (letter) => tally.add(letter));
        return { ...counts, letters: tally.letters, groups: tally.groups() };
      });
    },
    async list(...given) {
      const only = chosenBy("list", given);
      const letters: Envelope[] = [];
      const keep = (letter: Envelope): unknown => letters.push(clone(letter));
      await withStore((store) => look(store, only, keep));
      return letters;
    },
    async watch(show, ...given) {
      checkFunctions({ show });
      const only = chosenBy("watch", given);
      const pass = passFor(only, showTo(show));
      await withStore((store, stop) =>
        store.watch(async (letter) => {
          await pass.choose(letter);
          if (pass.enough()) stop();
        })
      );
    },
    async replay(...given) {
      const only = chosenBy("replay", given);
      return await withStore((store) => remove(store, "replay", only));
    },
    async purge(...given) {
      const only = chosenBy("purge", given);
      return await withStore((store) => remove(store, "purge", only));
    },
  };
}

/** A letter that is passed over doesn't count towards the limit. */
type Fate = "leaves" | "stays" | "is passed over";

const showTo =
  (show: (letter: Envelope) => void) => (letter: Envelope): Fate => {
    show(letter);
    return "stays";
  };

interface Met {
  letters: number;
  /** Whether any had the id, whatever the condition made of it. */
  id: boolean;
}

function passFor(
  only: Chosen,
  fateOf: (letter: Envelope) => Fate,
): Pass & { met: Met } {
  const { id, where, onProgress } = only;
  const met = { letters: 0, id: false };
  let left = only.limit ?? Infinity;
  return {
    limit: left,
    filtered: id !== undefined || where !== undefined,
    enough: () => left <= 0,
    met,
    async choose(letter) {
      if (left <= 0) return false;
      met.letters++;
      onProgress?.(met.letters);
      // An id may be typed as it is, or as `watch` printed it.
      if (id !== undefined && plainText(id) !== plainText(letter.id)) {
        return false;
      }
      met.id = true;
      if (where && !await where(clone(letter))) return false;
      const fate = fateOf(letter);
      if (fate !== "is passed over") left--;
      return fate === "leaves";
    },
  };
}

async function remove(
  store: LetterStore,
  call: "replay" | "purge",
  only: Chosen,
): Promise<number> {
  const { topic, dlq, log, signal } = store;
  let chosen = 0;

  function fateOf(letter: Envelope): Fate {
    // One only: another letter with the same id may need another body.
    if (only.body && chosen++ > 0) return "is passed over";
    if (call === "purge" || only.id !== undefined) return "leaves";
    if (!needsItsId(letter)) return "leaves";
    const replays = countIn(letter.headers.ReplayCount);
    const remedy = "name its id to replay it again";
    log.warn(`left ${letter.id} in place after ${replays} replays: ${remedy}`);
    return "is passed over";
  }

  function replayOf(letter: Envelope): Envelope {
    // Without its HandledCount, it has all its delays ahead of it again.
    const kept = Object.entries(letter.headers).filter(([name]) =>
      !/^(HandledCount|Rejection(Reason|Message|Error|Timestamp))$/.test(name)
    );
    const ReplayCount = countIn(letter.headers.ReplayCount) + 1;
    const ours = { OriginalTopic: topic, ReplayCount };
    const headers = { ...Object.fromEntries(kept), ...ours };
    return { ...letter, headers, body: only.body ?? letter.body };
  }

  const pass = passFor(only, fateOf);
  const count = await store.remove(
    pass,
    call === "replay" ? replayOf : undefined,
  );
  if (only.id !== undefined && count === 0 && !signal.aborted) {
    const also = pass.met.id ? " and meets the condition" : "";
    throw new Error(
      `no dead letter in ${dlq} has the id ${only.id}${also}: ` +
        `0 of ${pass.met.letters} matched`,
    );
  }
  log.info(`${call === "replay" ? "replayed" : "purged"} ${count} from ${dlq}`);
  return count;
}

/** A slip must never widen a call to every letter. */
function checkedOnly(call: string, given: unknown[]): Chosen {
  if (given.length === 0) return {};
  const known = ["id", "where", "limit", ...call === "replay" ? ["body"] : []];
  try {
    checkOptions(call, given[0], known);
    const only = given[0] as Chosen;
    if (given.length > 1 || Object.keys(only).length === 0) {
      throw new TypeError(`${call} takes one object, with id, where or limit`);
    }
    if ("id" in only && typeof only.id !== "string") {
      throw wrong("id", "text", only.id);
    }
    if ("where" in only) checkFunctions({ where: only.where });
    if ("limit" in only) checkWhole("limit", only.limit!, 1);
    if (!("body" in only)) return only;
    if (!("id" in only)) throw new TypeError("body needs the id of one letter");
    return { ...only, body: bytesOf("body", only.body!) };
  } catch (error) {
    const { message } = error as Error;
    throw new TypeError(`${message}. Only a bare ${call}() takes every letter`);
  }
}

/** Runs a job that has an end in one session, and throws if that is lost. */
export async function runToEnd(
  broker: Broker,
  stop: AbortSignal,
  job: (session: Session) => Promise<void>,
): Promise<void> {
  const finished = Symbol();
  const why = await new Session().run(stop, async (session) => {
    await job(session);
    session.lose(finished);
  });
  if (why === finished || stop.aborted) return;
  const refusal = broker.incurable(why);
  throw refusal ? new Error(`${broker.name}: ${refusal}`, { cause: why }) : why;
}
