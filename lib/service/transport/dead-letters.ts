// SPDX-License-Identifier: MIT

// The rules of listing, replay and purge, which are the same on every broker.

import type { Envelope } from "../pump.ts";
import { clone, countIn } from "../envelope.ts";
import { plainText } from "../report.ts";
import type { DeadLetters, Only, Running } from "./contract.ts";
import { checkFunctions, checkOptions, wrong } from "./options.ts";
import { type Broker, runSession, type Session } from "./session.ts";

const MAX_REPLAYS = 5;

/** How many letters are sent back together, and so how many a kill repeats. */
export const IN_HAND = 10;

/** Says whether a letter is to leave the DLQ. */
export type Choose = (letter: Envelope) => Promise<boolean>;

/** The part that each broker does in its own way. */
export interface LetterStore extends Required<Running> {
  topic: string;
  dlq: string;
  watch: DeadLetters["watch"];
  /** Visits each letter that is there now, and none that arrives meanwhile. */
  look(visit: (letter: Envelope) => Promise<void>): Promise<void>;
  /**
   * Removes the chosen ones among those letters, and resolves with how many.
   * With `replayOf`, each is first stored where only this subscription reads.
   */
  remove(
    choose: Choose,
    replayOf?: (letter: Envelope) => Envelope,
  ): Promise<number>;
}

export function deadLettersIn(store: LetterStore): DeadLetters {
  const { topic, dlq, log, signal } = store;

  function replayOf(letter: Envelope): Envelope {
    // Without its HandledCount, it has all its delays ahead of it again.
    const kept = Object.entries(letter.headers).filter(([name]) =>
      !/^(HandledCount|Rejection(Reason|Message|Error|Timestamp))$/.test(name)
    );
    const ReplayCount = countIn(letter.headers.ReplayCount) + 1;
    const ours = { OriginalTopic: topic, ReplayCount };
    return { ...letter, headers: { ...Object.fromEntries(kept), ...ours } };
  }

  function mayReplay({ id, headers }: Envelope): boolean {
    const replays = countIn(headers.ReplayCount);
    if (replays < MAX_REPLAYS) return true;
    log.warn(
      `left ${id} in place after ${replays} replays: ` +
        "name its id to replay it again",
    );
    return false;
  }

  async function remove(
    call: "replay" | "purge",
    given: unknown[],
  ): Promise<number> {
    const only = checkedOnly(call, given);
    const limited = call === "replay" && only.id === undefined;
    const count = await store.remove(
      async (letter) =>
        await accepts(only, letter) && (!limited || mayReplay(letter)),
      call === "replay" ? replayOf : undefined,
    );
    if (only.id !== undefined && count === 0 && !signal.aborted) {
      const also = only.where ? " and meets the condition" : "";
      throw new Error(`no dead letter in ${dlq} has the id ${only.id}${also}`);
    }
    log.info(
      `${call === "replay" ? "replayed" : "purged"} ${count} from ${dlq}`,
    );
    return count;
  }

  return {
    async list(...given) {
      const only = checkedOnly("list", given);
      const letters: Envelope[] = [];
      await store.look(async (letter) => {
        if (await accepts(only, letter)) letters.push(clone(letter));
      });
      signal.throwIfAborted(); // Part of a list must not pass for the whole.
      return letters;
    },
    async watch(show) {
      checkFunctions({ show });
      await store.watch(show);
    },
    replay: (...given) => remove("replay", given),
    purge: (...given) => remove("purge", given),
  };
}

/** A slip must never widen a call to every letter. */
function checkedOnly(call: string, given: unknown[]): Only {
  if (given.length === 0) return {};
  try {
    checkOptions(call, given[0], ["id", "where"]);
    const only = given[0] as Only;
    if ("id" in only && typeof only.id !== "string") {
      throw wrong("id", "text", only.id);
    }
    if ("where" in only) checkFunctions({ where: only.where });
    if (given.length === 1 && ("id" in only || "where" in only)) return only;
    throw new TypeError(`${call} takes one object, with id or where`);
  } catch (error) {
    const { message } = error as Error;
    throw new TypeError(`${message}. Only a bare ${call}() takes every letter`);
  }
}

async function accepts(
  { id, where }: Only,
  letter: Envelope,
): Promise<boolean> {
  // An id may be typed as it is, or as `watch` printed it.
  if (id !== undefined && plainText(id) !== plainText(letter.id)) return false;
  return !where || Boolean(await where(clone(letter)));
}

/** Runs a job that has an end in one session, and throws if that is lost. */
export async function runToEnd(
  broker: Broker,
  stop: AbortSignal,
  job: (session: Session) => Promise<void>,
): Promise<void> {
  const finished = Symbol();
  const why = await runSession(stop, async (session) => {
    await job(session);
    session.lose(finished);
  });
  if (why === finished || stop.aborted) return;
  const refusal = broker.incurable(why);
  throw refusal ? new Error(`${broker.name}: ${refusal}`, { cause: why }) : why;
}

/** Says, once, that `watch` is waiting for a DLQ that may be a typing slip. */
export function missingNotice(
  { dlq, log }: Pick<LetterStore, "dlq" | "log">,
): () => void {
  let due = Date.now() + 5000; // Scripts may start in any order.
  return () => {
    if (Date.now() < due) return;
    due = Infinity;
    log.warn(`${dlq} doesn't exist yet: check the name, or start its receiver`);
  };
}
