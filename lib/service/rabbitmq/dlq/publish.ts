// SPDX-License-Identifier: MIT

// What a call on a DLQ publishes: copies of letters, and notes.

import type { Envelope } from "../../envelope.ts";
import { errorText } from "../../report.ts";
import {
  Confirms,
  NackedError,
  ReturnedError,
  toQueue,
} from "../client/confirms.ts";
import {
  ACCESS_REFUSED,
  alarmText,
  codeOf,
  SetUpError,
} from "../client/errors.ts";
import { noteSaying } from "../client/exclusive.ts";
import { cutToFit } from "../client/fit.ts";
import { type Access, ask, FINISH_MS } from "./access.ts";
import type { Letter } from "./letter.ts";

/** Rejects, and says why, unless RabbitMQ takes this user's messages now. */
export async function checkMayPublish(access: Access): Promise<void> {
  try {
    await notify(access, "", "check"); // No queue has that name.
  } catch (cause) {
    const text = `left ${access.dlq} alone, as a letter that is taken from ` +
      `it must be published again: ${errorText(cause)}`;
    if (codeOf(cause) !== ACCESS_REFUSED) throw new Error(text, { cause });
    const remedy = "Give this user the write permission on amq.default";
    throw new SetUpError(`${text}. ${remedy}`, { cause });
  }
}

/** Sends a note to a queue that may be missing. An alarm fails it at once. */
export function notify(access: Access, to: string, id: string): Promise<void> {
  const route = { ...toQueue(to), mandatory: false };
  const note = noteSaying(id);
  return new Promise((resolve, reject) => {
    const onAlarm = (text: string): void => reject(new Error(text));
    onChannel(access, onAlarm, (channel) => channel.publish(route, note))
      .then(resolve, reject);
  });
}

/** Stores copies in order. Resolves with the letters that failed, and why. */
export async function store(
  access: Access,
  queue: string,
  letters: Letter[],
  copyOf: (letter: Letter) => Envelope,
): Promise<Map<Letter, Error>> {
  const { dlq, session, log } = access;
  const options = { renewing: queue === dlq };
  const failed = new Map<Letter, Error>();
  let unanswered = 0;
  function fail(letter: Letter, cause: unknown): void {
    const text = `a letter's copy was not stored in ${queue}, so it stays`;
    failed.set(letter, new Error(`${text}: ${errorText(cause)}`, { cause }));
    if (cause instanceof NackedError || cause instanceof ReturnedError) return;
    unanswered++;
  }
  // What we have sent is stored once an alarm clears, so we wait for that.
  const onAlarm = (text: string): void => log.warn(`paused: ${text}`);
  const storing = onChannel(access, onAlarm, (channel, frameMax) => {
    const copies = letters.map((l) => cutToFit(copyOf(l), frameMax, options));
    const route = toQueue(queue);
    return Promise.allSettled(copies.map((c) => channel.publish(route, c)));
  });
  try {
    const results = await ask(session, storing, FINISH_MS);
    for (const [i, result] of results.entries()) {
      if (result.status === "rejected") fail(letters[i], result.reason);
    }
  } catch (error) {
    for (const letter of letters) fail(letter, error);
  }
  if (unanswered > 0) {
    const why = "RabbitMQ may yet store copies that it has not confirmed";
    log.warn(`up to ${unanswered} letters may be repeated in ${queue}: ${why}`);
  }
  return failed;
}

/** A new one each time, since a queue that has been full refuses an old one. */
async function onChannel<T>(
  access: Access,
  onAlarm: (text: string) => void,
  use: (channel: Confirms, frameMax: number) => Promise<T>,
): Promise<T> {
  const link = await access.publishing();
  if (link.alarm) throw new Error(alarmText(link.alarm));
  const channel = await Confirms.open(link);
  const onBlocked = (reason: string): void => onAlarm(alarmText(reason));
  const connection = (await link.opened).once("blocked", onBlocked);
  try {
    return await use(channel, link.frameMax);
  } finally {
    connection.off("blocked", onBlocked);
    channel.close();
  }
}
