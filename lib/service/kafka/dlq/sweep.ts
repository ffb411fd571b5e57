// SPDX-License-Identifier: MIT

// One replay or purge, by whoever holds the DLQ's lock.

import { hasCode } from "../../../kafka.ts";
import type { Envelope } from "../../envelope.ts";
import { errorText, type Log } from "../../report.ts";
import type { Pace } from "../../transport/pace.ts";
import { letterOf } from "../client/record.ts";
import type { TopicReader } from "./reader.ts";
import { type Mark, markOf, type SettledLetters } from "./settled.ts";

/** A kill can repeat this many replays. */
const REPLAY_BATCH = 10;
const PURGE_BATCH = 1000;

export interface Walk {
  reader: TopicReader;
  settled: SettledLetters;
  /** Says whether the letter is to leave the DLQ. */
  choose(letter: Envelope): Promise<boolean>;
  isOver(): boolean;
}

/** Resolves with how many letters left. A purge has no `replay`. */
export async function sweep(
  { reader, settled, choose, isOver }: Walk,
  log: Log,
  replay?: (letter: Envelope) => Promise<void>,
  pace?: Pace,
): Promise<number> {
  const most = replay ? REPLAY_BATCH : PURGE_BATCH;
  const batchSize = Math.min(most, pace?.step ?? most);
  const batch: { mark: Mark; letter: Envelope }[] = [];
  /** Partitions in which a letter stays. */
  const kept = new Set<number>();
  const cutBefore = new Map<number, number>();
  let count = 0;

  async function settleBatch(): Promise<void> {
    if (batch.length === 0) return;
    if (count === 0) await settled.prepare();
    await pace?.wait(batch.length);
    if (replay) await Promise.all(batch.map(({ letter }) => replay(letter)));
    await settled.add(batch.map(({ mark }) => mark));
    count += batch.length;
    batch.length = 0;
  }

  for await (const found of reader.read()) {
    const { partition, records } = found;
    for (const record of records) {
      if (isOver()) break;
      const mark = markOf(partition, record);
      if (!settled.has(mark)) {
        const letter = letterOf(found, record);
        if (await choose(letter)) batch.push({ mark, letter });
        else kept.add(partition);
      }
      if (!kept.has(partition)) cutBefore.set(partition, record.offset + 1);
      if (batch.length >= batchSize) await settleBatch();
    }
    if (isOver()) break;
  }
  await settleBatch();

  try {
    // In a DLQ that has been made again, these offsets hold unseen letters.
    await reader.checkUnchanged();
    await settled.cut(cutBefore);
  } catch (error) {
    const refused = hasCode(error, /AUTHORIZATION/);
    const need = refused ? "the Delete ACL" : "a later run";
    const why = errorText(error);
    log.warn(`settled letters stay on disk, for want of ${need}: ${why}`);
  }
  return count;
}
