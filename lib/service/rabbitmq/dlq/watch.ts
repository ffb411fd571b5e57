// SPDX-License-Identifier: MIT

// Shows a DLQ's letters, and follows new ones. To hear of a new letter we must
// hold all those before it. A pass renews them first, so that going back when
// we leave is the only delivery that they have used.

import { asText, type Envelope } from "../../envelope.ts";
import { sleep } from "../../transport/session.ts";
import { type Access, ask } from "./access.ts";
import { countOf } from "./counts.ts";
import { Letter } from "./letter.ts";
import { BusyError, DlqLock } from "./lock.ts";
import { makePass } from "./pass.ts";
import { Reader } from "./reader.ts";

const BATCH = 2000;
/** Time for the reader that has asked to take the lock. */
const MAKE_WAY_MS = 1000;
/** Letters may come and go between two counts, so we don't trust them for long. */
const COUNTS_PER_LOOK = 30;

/** Resolves once it has shown what is there, and goes on until the session ends. */
export async function startWatch(
  access: Access,
  show: (letter: Envelope) => Promise<void>,
): Promise<void> {
  const { topic, dlq, connection, session, log } = access;
  const { signal } = session;
  /** Whether another reader wants the DLQ. */
  let asked = false;
  const lock = new DlqLock(access, () => asked = true);
  /** How often each letter has been shown, for there may be duplicates. */
  const shown = new Map<string, number>();
  /** How often each has been met since we last began at the top. */
  const met = new Map<string, number>();

  async function showOnce(letter: Envelope): Promise<false> {
    const { RejectionTimestamp: time, ReplayCount: replays } = letter.headers;
    const key = `${letter.id} ${asText(time)} ${asText(replays)}`;
    const times = (met.get(key) ?? 0) + 1;
    met.set(key, times);
    if (times <= (shown.get(key) ?? 0)) return false;
    shown.set(key, times);
    await show(letter).catch((error) => session.fail(error));
    return false;
  }

  async function look(): Promise<void> {
    const all = { limit: Infinity, filtered: false, enough: () => false };
    met.clear();
    await makePass(access, lock, { ...all, choose: showOnce });
    met.clear();
  }

  async function holdUntilAsked(): Promise<void> {
    const { deadConsumers } = await lock.claim();
    const reader = await Reader.open(access, deadConsumers);
    while (!asked && !signal.aborted) {
      for (const message of await reader.poll(BATCH)) {
        if (!signal.aborted) await showOnce(new Letter(topic, message).shown());
      }
    }
    await reader.close();
    await lock.release();
    asked = false;
  }

  /** With no lock we would hear no request, so we hold nothing. */
  async function countUntilChanged(): Promise<void> {
    for (let n = 0; n < COUNTS_PER_LOOK && !signal.aborted; n++) {
      const queue = await countOf(connection, dlq);
      if (queue?.messageCount !== access.length) return;
      await sleep(1000, signal);
    }
  }

  async function waitForTurn(): Promise<void> {
    await sleep(MAKE_WAY_MS, signal);
    for (let said = false;; said = true) {
      try {
        return void await lock.claim();
      } catch (error) {
        if (!(error instanceof BusyError)) throw error;
        if (!said) log.warn(`paused while another reader has ${dlq}`);
      }
    }
  }

  async function follow(): Promise<void> {
    while (!signal.aborted) {
      await ask(session, lock.isLost ? countUntilChanged() : holdUntilAsked());
      await ask(session, waitForTurn());
      await look();
    }
  }

  await lock.claim();
  await session.work(look);
  signal.throwIfAborted();
  session.work(() => follow().catch(session.lose));
}
