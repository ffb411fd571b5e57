// SPDX-License-Identifier: MIT

// The rules of the calls on dead letters, which are the same on every broker.

import { countIn, type Envelope } from "../envelope.ts";
import { type DeadLetter, forCaller } from "../our-headers.ts";
import type { Log } from "../report.ts";
import type { Counts, DeadLetters, Progress } from "./contract.ts";
import { type Chosen, chosenBy, type Verb } from "./only.ts";
import { checkFunctions, type Named } from "./options.ts";
import { paceOf } from "./pace.ts";
import { type Fate, noLetterHas, type Pass, passFor } from "./pass.ts";
import { type Broker, Session } from "./session.ts";
import { Tally } from "./status.ts";

const MAX_REPLAYS = 5;

/** The part that each broker does in its own way. */
export interface LetterStore extends Named {
  dlq: string;
  /**
   * Shows every letter, and each new one, until the signal aborts. It calls
   * `onRestart` whenever it is about to show them again from the top.
   */
  watch(
    show: (letter: Envelope) => Promise<void>,
    onRestart: () => void,
  ): Promise<void>;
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
  /** Counts the source and what waits, so it works where a look may not. */
  counts(): Promise<Counts>;
  /** How many letters there are, with no pass and no lock. */
  length(): Promise<number>;
}

/** Runs one call on a store of its own. `stop` aborts that store's signal. */
export type WithStore = <R>(
  call: (store: LetterStore, stop: () => void) => Promise<R>,
) => Promise<R>;

export function deadLettersIn(
  withStore: WithStore,
  log: Log,
  progress: Progress,
): DeadLetters {
  function read(verb: Verb, given: unknown[]): Chosen {
    const chosen = chosenBy(verb, given);
    if (chosen.assumed) log.info(chosen.assumed);
    return chosen;
  }

  async function countAround(store: LetterStore): Promise<Counts> {
    const counts = await store.counts();
    counts.waiting.sort((a, b) => a.delay - b.delay);
    progress.onCounts?.(counts);
    return counts;
  }

  return {
    async counts(...given) {
      if (given.length > 0) throw new TypeError("counts takes no filter");
      return await withStore(async (store) => {
        const counts = await countAround(store);
        return { ...counts, letters: await store.length() };
      });
    },
    async status(...given) {
      const tally = new Tally();
      const add = showTo((letter) => tally.add(letter));
      const pass = passFor("status", read("status", given), progress, add);
      return await withStore(async (store) => {
        const counts = await countAround(store);
        await look(store, pass);
        return { ...counts, letters: tally.letters, groups: tally.groups() };
      });
    },
    async list(...given) {
      const letters: DeadLetter[] = [];
      const keep = showTo((letter) => letters.push(forCaller(letter)));
      const pass = passFor("list", read("list", given), progress, keep);
      await withStore((store) => look(store, pass));
      return letters;
    },
    async watch(show, ...given) {
      checkFunctions({ show });
      const visit = showTo((letter) => show(forCaller(letter)));
      const pass = passFor("watch", read("watch", given), progress, visit);
      await withStore((store, stop) =>
        store.watch(async (letter) => {
          await pass.choose(letter);
          if (pass.enough()) stop();
        }, pass.recount)
      );
    },
    async replay(...given) {
      const only = read("replay", given);
      return await withStore((it) => remove(it, "replay", only, progress));
    },
    async purge(...given) {
      const only = read("purge", given);
      return await withStore((it) => remove(it, "purge", only, progress));
    },
  };
}

const showTo =
  (show: (letter: Envelope) => void) => (letter: Envelope): Fate => {
    show(letter);
    return "stays";
  };

async function look(store: LetterStore, pass: Pass): Promise<void> {
  await store.look(pass);
  store.signal.throwIfAborted(); // A part must not pass for the whole.
}

async function remove(
  store: LetterStore,
  verb: "replay" | "purge",
  only: Chosen,
  progress: Progress,
): Promise<number> {
  const { topic, dlq, log, signal } = store;
  let chosen = 0;

  function fateOf(letter: Envelope): Fate {
    // One only: another letter with the same id may need another body.
    if (only.body && chosen++ > 0) return "is passed over";
    const replays = countIn(letter.headers.ReplayCount);
    if (verb === "purge" || only.ids || replays < MAX_REPLAYS) return "leaves";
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

  const { matches, ...pass } = passFor(verb, only, progress, fateOf);
  const pace = only.rate ? paceOf(only.rate, store) : undefined;
  const count = await store.remove(
    { ...pass, pace },
    verb === "replay" ? replayOf : undefined,
  );
  const lacksAnId = matches.missing.size > 0 && !signal.aborted;
  if (count > 0 || !lacksAnId) {
    log.info(
      `${verb === "replay" ? "replayed" : "purged"} ${count} from ${dlq}`,
    );
  }
  if (lacksAnId) throw noLetterHas(dlq, matches, Boolean(only.condition));
  return count;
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
