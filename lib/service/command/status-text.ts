// SPDX-License-Identifier: MIT

// A subscription's status, to be read at a glance.

import { plainText } from "../report.ts";
import type { LetterGroup, Status } from "../transport/contract.ts";

const GROUPS_SHOWN = 20;
const UNITS = { d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000 };

const counted = (count: number): string =>
  count.toLocaleString("en").padStart(9);

export function statusText({ waiting, letters, groups }: Status): string {
  const total = waiting.reduce((sum, { count }) => sum + count, 0);
  const unshown = groups.length - GROUPS_SHOWN;
  return [
    `Waiting for a retry: ${counted(total).trim()}`,
    ...waiting.map(({ delay, count }) =>
      `${counted(count)}  ${waitText(delay)}`
    ),
    `Dead letters: ${counted(letters).trim()}`,
    ...groups.slice(0, GROUPS_SHOWN).flatMap(groupLines),
    ...unshown > 0 ? [`and ${unshown} smaller groups, which --json shows`] : [],
  ].join("\n");
}

function waitText(delay: number): string {
  if (delay === 0) return "no delay (replays)";
  const [unit, ms] = Object.entries(UNITS).find(([, ms]) => delay % ms === 0) ??
    ["ms", 1];
  return `after ${delay / ms} ${unit}`;
}

function groupLines(
  { count, reason, error, first, last }: LetterGroup,
): string[] {
  const title = plainText(error ? `${reason}: ${error}` : reason);
  const times = first ? [`${" ".repeat(11)}first ${first}, last ${last}`] : [];
  return [`${counted(count)}  ${title}`, ...times];
}
